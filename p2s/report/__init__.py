"""One report on a program, as terminal text, JSON or a single HTML page."""

from p2s.report.fit import compile_report
from p2s.report.profiling import profile
from p2s.report.report import Report

__all__ = ["Report", "compile_report", "profile"]
