"""The fast engine: an event-driven interpreter of segments, bit-exact with the reference."""

from p2s.runtime.fast.backend import FastBackend
from p2s.runtime.fast.stage import FusedStage, takes_rows

__all__ = ["FastBackend", "FusedStage", "takes_rows"]
