"""The one kernel that runs every plan: it takes rows through a whole segment, tile by tile."""

import numpy as np
from numpy import int64

from p2s.jit import inline, kernel
from p2s.jit.memory import pointer
from p2s.runtime.fast.digits import make_unsigned, split
from p2s.runtime.fast.lists import list_events
from p2s.runtime.fast.pools import count_messages, pool_any, pool_count
from p2s.runtime.fast.ports import read, write
from p2s.runtime.fast.synapses import compute, compute_short
from p2s.runtime.fast.tables import ANY, COUNT, FACTS, INPUT, NONE, SUMMING, Record


@kernel
def run_rows(
    nodes: np.ndarray,
    terms: np.ndarray,
    ports: np.ndarray,
    inlets: int,
    places: np.ndarray,
    ends: np.ndarray,
    tile_rows: int,
    base: int,
    start: int,
    stop: int,
    counts: np.ndarray,
) -> bool:
    """Run the segment's rows `start` to `stop` in the workspace at `base`.

    The first `inlets` ports are read and the others written, each at an address in `places`, with
    the number of elements from step to step after it. Each node's messages are added to `counts`
    [nodes, clouds], for clouds whose rows stop at `ends`. Returns early, and True, on a fault.
    """
    facts, cloud = np.empty(len(nodes), FACTS), 0
    for first in range(start, stop, tile_rows):
        size = min(tile_rows, stop - first)
        while ends[cloud] <= first:
            cloud += 1
        for index in range(inlets):
            port, node = ports[index], nodes[ports[index].node]
            array = places[2 * index], places[2 * index + 1]
            low, high = read(port, array, node, base, first // node.period, size // node.period)
            if low < node.low or high > node.high:
                return True
            facts[port.node].low, facts[port.node].high = low, high
        for index in range(len(nodes)):
            node, own = nodes[index], facts[index]
            rows = size // node.period
            if node.kind != INPUT:
                peak = _compute(node, nodes, terms, facts, base, rows)
                if peak == NONE:
                    return True
                own.low, own.high = max(node.low, -peak), peak if node.graded else 1
            if node.levels:
                list_events(node, base, rows * node.steps, own)
            if node.digits:
                if node.kind != INPUT or not node.graded:  # those are split as they are read
                    split(node, base, rows * node.steps)
                make_unsigned(node, base, rows * node.steps, own)
            if node.bits_at != NONE:
                total = pointer(np.intp(counts.ctypes.data) + index * counts.strides[0], int64)
                count_messages(node, base, first // node.period, rows, ends, cloud, total)
        for index in range(inlets, len(ports)):
            port, node = ports[index], nodes[ports[index].node]
            array = places[2 * index], places[2 * index + 1]
            write(port, array, node, base, first // node.period, size // node.period)
    return False


@inline
def _compute(
    node: Record, nodes: np.ndarray, terms: np.ndarray, facts: np.ndarray, base: int, rows: int
) -> int:
    """Returns a bound of the node's graded values, or NONE on a fault."""
    if node.kind == SUMMING and node.short:
        return compute_short(node, nodes, terms, facts, base, rows)
    if node.kind == SUMMING:
        return compute(node, nodes, terms, facts, base, rows)
    if node.kind == COUNT:
        return pool_count(node, nodes[node.source], base, rows)
    if node.kind == ANY:
        pool_any(node, nodes[node.source], base, rows)
    return 1
