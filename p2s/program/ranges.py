"""Bounds that a segment's values keep to on every input, proven from its weights.

Every range holds zero, so it also bounds any part of the sum that it describes.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from p2s.program.arithmetic import shift, signed_limit
from p2s.program.graph import Fire, Input, Node, Pool, Segment, Sum, is_graded
from p2s.program.reference import sum_limit


class Range(NamedTuple):
    low: int
    high: int

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    def within(self, limit: int) -> "Range":
        """What is left of the range once values beyond ±`limit` have been refused."""
        return Range(max(self.low, -limit), min(self.high, limit))


def sum_range(weight: np.ndarray, source: Range) -> Range:
    """Bounds of a synapse's accumulator, before its shift, for messages within `source`."""
    low, high = _by_channel(weight, source)
    return Range(int(low.min()), int(high.max()))


def arriving_range(segment: Segment, node: Fire | Sum, ranges: Mapping[str, Range]) -> Range:
    """Bounds of the summed input of `node`, in any run that raises no `RangeError` before it."""
    total = np.zeros((2, node.channels), np.int64)
    for synapse in node.synapses:
        limit = sum_limit(segment, synapse)
        for _, weight in synapse.by_delay():
            sums = _by_channel(weight, ranges[synapse.source])
            total += shift(sums.clip(-limit, limit), synapse.exponent)
    return Range(int(total[0].min()), int(total[1].max()))


def node_ranges(segment: Segment) -> dict[str, Range]:
    """Bounds of every node's value, in any run that raises no `RangeError`."""
    ranges: dict[str, Range] = {}
    limit = signed_limit(segment.widths.message)
    for node in segment.nodes:
        reach = unchecked_range(segment, node, ranges)
        ranges[node.name] = reach.within(limit) if is_graded(node) else reach
    return ranges


def unchecked_range(segment: Segment, node: Node, ranges: Mapping[str, Range]) -> Range:
    """Bounds of the value of `node` before it is held against the width of a message."""
    if isinstance(node, Input):
        return Range(node.low, node.high)
    if isinstance(node, Sum):
        return arriving_range(segment, node, ranges)
    return Range(0, node.run if isinstance(node, Pool) and node.mode == "count" else 1)


def _by_channel(weight: np.ndarray, source: Range) -> np.ndarray:
    """The least and the greatest sum [2, out]."""
    rows = weight.reshape(len(weight), -1)
    excitation = np.maximum(rows, 0).sum(axis=1, dtype=np.int64)
    inhibition = rows.sum(axis=1, dtype=np.int64) - excitation
    low, high = source
    return np.stack([excitation * low + inhibition * high, excitation * high + inhibition * low])
