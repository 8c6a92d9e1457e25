"""The papers' energy formula: arithmetic alone, at the costs of a 45 nm process.

It leaves out memory, neuron updates, messages, static power and I/O, so it is no estimate for any
chip. On Loihi 2 an operation costs about thirty times its 0.9 pJ.
"""

from collections.abc import Mapping

import numpy as np

from p2s.program.circuit.wiring import is_thin
from p2s.program.graph import Fire, Segment, Sum, is_graded

MAC_J = 4.6e-12
AC_J = 0.9e-12


def formula_j(macs: float, accumulates: float) -> float:
    return macs * MAC_J + accumulates * AC_J


def segment_formula_j(segment: Segment, values: Mapping[str, np.ndarray]) -> float:
    """Each weight layer's dense operations × its input's firing rate. Graded input multiplies."""
    joules = 0.0
    for node in segment.nodes:
        for synapse in node.synapses if isinstance(node, Fire | Sum) else ():
            if not is_thin(synapse.weight):
                ops = np.count_nonzero(values[synapse.source]) * node.channels
                joules += ops * (MAC_J if is_graded(segment[synapse.source]) else AC_J)
    return joules
