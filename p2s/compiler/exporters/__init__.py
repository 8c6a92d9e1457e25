"""Ways out: a program's chip segments in formats that other tools read."""

from p2s.compiler.exporters.folder import Export
from p2s.compiler.exporters.netx import export_netx
from p2s.compiler.exporters.nir_graphs import export_nir

__all__ = ["Export", "export_netx", "export_nir"]
