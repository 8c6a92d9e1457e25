"""The papers' own analyses of a float network: firing rates, 45 nm energy and coloured points."""

from p2s.models.analysis.colouring import spikes_by_point, write_coloured
from p2s.models.analysis.rates import Analysis, analyse

__all__ = ["Analysis", "analyse", "spikes_by_point", "write_coloured"]
