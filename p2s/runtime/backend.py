"""What a session asks of a back end, and the reference back end that defines the answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from p2s.program.graph import Segment
from p2s.program.reference import run_segment


@dataclass(frozen=True)
class SegmentRun:
    """`values` holds the outputs, or every node when tracing.

    `messages` counts the spikes or non-zero graded values of each node, for each cloud. A back end
    may leave out the nodes that it cannot see into.
    """

    values: dict[str, np.ndarray]
    messages: dict[str, np.ndarray]


class Backend(Protocol):
    def run(
        self, segment: Segment, inputs: Mapping[str, np.ndarray], clouds: int, trace: bool = False
    ) -> SegmentRun:
        """Run the rows of `clouds` clouds, which follow each other in equal shares."""

    def close(self) -> None: ...


def count_messages(values: Mapping[str, np.ndarray], clouds: int) -> dict[str, np.ndarray]:
    return {
        name: np.count_nonzero(value.reshape(len(value), clouds, -1), axis=(0, 2))
        for name, value in values.items()
    }


class ReferenceBackend:
    """The reference operators: slow, and right by definition."""

    def run(
        self, segment: Segment, inputs: Mapping[str, np.ndarray], clouds: int, trace: bool = False
    ) -> SegmentRun:
        values = run_segment(segment, inputs)
        shown = values if trace else {name: values[name] for name in segment.outputs}
        return SegmentRun(shown, count_messages(values, clouds))

    def close(self) -> None:
        pass
