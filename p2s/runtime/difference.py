"""Where two runs of a segment first disagree."""

from dataclasses import dataclass

import numpy as np

from p2s.program.graph import Segment
from p2s.program.reference import Values


@dataclass(frozen=True)
class Difference:
    """The first wrong value of the first wrong layer. Steps, rows and neurons count from 0."""

    segment: str
    layer: str
    step: int
    row: int
    neuron: int
    expected: int
    found: int
    differing: int

    def __str__(self) -> str:
        return (
            f"layer {self.layer} of {self.segment}, step {self.step}, row {self.row}, neuron "
            f"{self.neuron}: {self.found} in place of {self.expected} "
            f"(the first of {self.differing:,} in that layer)"
        )


def first_difference(segment: Segment, expected: Values, found: Values) -> Difference | None:
    """Compare the nodes that `found` holds."""
    for name in (node.name for node in segment.nodes if node.name in found):
        wrong = expected[name] != found[name]
        if wrong.any():
            where = np.unravel_index(wrong.argmax(), wrong.shape)
            step, row, neuron = map(int, where)
            values = int(expected[name][where]), int(found[name][where])
            return Difference(segment.name, name, step, row, neuron, *values, int(wrong.sum()))
    return None
