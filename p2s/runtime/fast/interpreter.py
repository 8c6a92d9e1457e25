"""The one kernel that runs every plan: it takes rows through a whole segment, tile by tile."""

import numpy as np
from numpy import int64

from p2s.jit import kernel, routine
from p2s.jit.memory import pointer
from p2s.runtime.fast.events import list_events
from p2s.runtime.fast.neurons import update, update_gate
from p2s.runtime.fast.pools import count_messages, pool_any, pool_count
from p2s.runtime.fast.ports import read, write
from p2s.runtime.fast.products import multiply
from p2s.runtime.fast.tables import ANY, COUNT, GATE, INPUT, PRODUCT, Record


@kernel
def run_rows(
    nodes: np.ndarray,
    terms: np.ndarray,
    ports: np.ndarray,
    inlets: int,
    base: int,
    start: int,
    stop: int,
    tile_rows: int,
    cloud_rows: int,
    counts: np.ndarray,
) -> bool:
    """Run the segment's rows `start` to `stop` in the workspace at `base`, zeroed before first use.

    The first `inlets` ports are read and the others written. Each node's messages are added to
    `counts` [nodes, clouds]. Returns early, and True, on a fault.
    """
    for first in range(start, stop, tile_rows):
        size = min(tile_rows, stop - first)
        for index in range(inlets):
            node = nodes[ports[index].node]
            if read(ports[index], node, base, first // node.period, size // node.period):
                return True
        for index in range(len(nodes)):
            node = nodes[index]
            rows = size // node.period
            if _compute(node, nodes, terms, base, rows):
                return True
            if node.levels:
                list_events(node, base, rows * node.steps)
            own = pointer(np.intp(counts.ctypes.data) + index * counts.strides[0], int64)
            count_messages(node, base, first // node.period, rows, cloud_rows // node.period, own)
        for index in range(inlets, len(ports)):
            node = nodes[ports[index].node]
            write(ports[index], node, base, first // node.period, size // node.period)
    return False


@routine
def _compute(node: Record, nodes: np.ndarray, terms: np.ndarray, base: int, rows: int) -> bool:
    if node.kind == ANY:
        pool_any(node, nodes[node.source], base, rows)
    elif node.kind == COUNT:
        return pool_count(node, nodes[node.source], base, rows)
    elif node.kind != INPUT:
        for index in range(node.first_term, node.last_term):
            term = terms[index]
            source = nodes[term.source]
            if term.kind == PRODUCT and multiply(term, source, node, base, rows * source.steps):
                return True
        if node.lanes == 16:
            return _update(node, nodes, terms, base, rows, 16)
        if node.lanes == 32:
            return _update(node, nodes, terms, base, rows, 32)
        if node.lanes == 64:
            return _update(node, nodes, terms, base, rows, 64)
        return _update(node, nodes, terms, base, rows, 128)
    return False


@routine
def _update(
    node: Record, nodes: np.ndarray, terms: np.ndarray, base: int, rows: int, lanes: int
) -> bool:
    if node.kind != GATE:
        return update(node, nodes, terms, base, rows, lanes)
    update_gate(node, nodes, terms, base, rows, lanes)
    return False
