"""The circuit: a segment as the chip runs it, in lanes, with its relays, counters and clocks."""

from p2s.program.circuit.activity import Activity
from p2s.program.circuit.circuit import Circuit
from p2s.program.circuit.lanes import lane_choices, lane_ladder
from p2s.program.circuit.legality import Fault, check_legal, find_faults
from p2s.program.circuit.lowering import lower
from p2s.program.circuit.parts import Connection, Dynamics, Population

__all__ = [
    "Activity",
    "Circuit",
    "Connection",
    "Dynamics",
    "Fault",
    "Population",
    "check_legal",
    "find_faults",
    "lane_choices",
    "lane_ladder",
    "lower",
]
