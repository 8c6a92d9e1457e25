"""Which numbers of lanes a segment can run in, and what they make of its rows.

Row r enters lane r mod L in slot r div L. So a pool merges neighbouring lanes until one is left,
and from there on a window of slots.
"""

from itertools import groupby
from math import lcm

from p2s.program.arithmetic import DECAY_UNITY, INPUT_LIMIT
from p2s.program.graph import Fire, Node, Pool, Segment, Sum

MAX_LANES = 8192
"""A clock's weight has to outweigh the spikes of all lanes together."""

MAX_WINDOW = 4095
"""In rows of a pool's source: a clock holds this number as its bias."""

MAX_CLOCK_PERIOD = INPUT_LIMIT + 1
"""In steps: a clock counts them in its voltage."""


def spread(period: int, lanes: int) -> tuple[int, int]:
    """The lanes and the stride of a node whose rows each stand for `period` segment rows."""
    return max(lanes // period, 1), max(period // lanes, 1)


def window(segment: Segment, pool: Pool, lanes: int) -> int:
    """The number of slots whose values `pool` merges."""
    strides = [spread(segment.periods[name], lanes)[1] for name in (pool.name, pool.source)]
    return strides[0] // strides[1]


def keeps_state(segment: Segment, node: Node) -> bool:
    if segment.steps == 1 or not isinstance(node, Fire):
        return False
    return min(node.current_decay, node.voltage_decay) < DECAY_UNITY


def slot_interval(segment: Segment) -> int:
    """The steps that a row takes: its own, room for its delays, and a power of two for resets."""
    delays = [
        int(synapse.delay.max(where=synapse.delay < segment.steps, initial=0))
        for node in segment.nodes
        if isinstance(node, Fire | Sum)
        for synapse in node.synapses
        if synapse.delay is not None
    ]
    steps = segment.steps + max(delays, default=0)
    resets = any(keeps_state(segment, node) for node in segment.nodes)
    return 1 << (steps - 1).bit_length() if resets else steps


def lane_choices(segment: Segment, most: int = MAX_LANES) -> list[int]:
    """Every valid number of lanes up to `most`. A segment with none at all cannot be lowered."""
    periods = set(segment.periods.values())
    pools = [node for node in segment.nodes if isinstance(node, Pool)]
    longest = max(periods) * (interval := slot_interval(segment))
    return [
        lanes
        for lanes in range(1, min(most, MAX_LANES) + 1)
        if all(lanes % period == 0 or period % lanes == 0 for period in periods)
        and all(window(segment, pool, lanes) <= MAX_WINDOW for pool in pools)
        and max(longest // lanes, interval) <= MAX_CLOCK_PERIOD
    ]


def lane_ladder(segment: Segment, rows: int) -> list[int]:
    """The lane counts worth trying for `rows` rows: of each octave, the one least often idle."""
    choices = lane_choices(segment, max(rows, lcm(*segment.periods.values())))
    octaves = groupby(choices, key=lambda lanes: (lanes - 1).bit_length())
    return [min(octave, key=lambda lanes: (-rows % lanes, -lanes)) for _, octave in octaves]
