"""The one kernel that runs every plan: it takes rows through a whole segment, tile by tile."""

import numpy as np
from numpy import int64

from p2s.jit import inline, kernel, routine
from p2s.jit.memory import Pointer, pointer
from p2s.runtime.fast.events import list_events
from p2s.runtime.fast.neurons import update, update_gate, update_leaky
from p2s.runtime.fast.pools import count_messages, pool_any, pool_count
from p2s.runtime.fast.ports import Array, read, write
from p2s.runtime.fast.synapses import prepare
from p2s.runtime.fast.tables import ANY, CARRIED, COUNT, GATE, INPUT, LEAKY, NONE, SUM, Record


@kernel
def run_rows(
    nodes: np.ndarray,
    terms: np.ndarray,
    ports: np.ndarray,
    inlets: int,
    addresses: np.ndarray,
    base: int,
    start: int,
    stop: int,
    tile_rows: int,
    ends: np.ndarray,
    counts: np.ndarray,
) -> bool:
    """Run the segment's rows `start` to `stop` in the workspace at `base`, zeroed before first use.

    The first `inlets` ports are read from their `addresses`, and the others written. Each node's
    messages are added to `counts` [nodes, clouds], for clouds whose rows stop at `ends`. Returns
    early, and True, on a fault.
    """
    peaks, all_rows = pointer(base, int64), ends[-1]
    for first in range(start, stop, tile_rows):
        size = min(tile_rows, stop - first)
        for index in range(inlets):
            port, node = ports[index], nodes[ports[index].node]
            array = _array(port, node, addresses[index], all_rows)
            tile = first // node.period, size // node.period
            peaks[2 * port.node] = read(port, array, node, base, *tile)
        for index in range(len(nodes)):
            node = nodes[index]
            rows = size // node.period
            if node.kind != INPUT:
                peaks[2 * index] = _compute(node, nodes, terms, base, rows, peaks)
            if peaks[2 * index] == NONE:
                return True
            if node.levels:
                peaks[2 * index + 1] = list_events(node, base, rows * node.steps)
            own = pointer(np.intp(counts.ctypes.data) + index * counts.strides[0], int64)
            count_messages(node, base, first // node.period, rows, ends, own)
        for index in range(inlets, len(ports)):
            port, node = ports[index], nodes[ports[index].node]
            array = _array(port, node, addresses[index], all_rows)
            write(port, array, node, base, first // node.period, size // node.period)
    return False


@inline
def _array(port: Record, node: Record, address: int, all_rows: int) -> Array:
    return address, (port.steps > 1) * (all_rows // (node.period * port.run) * node.channels)


@routine
def _compute(
    node: Record, nodes: np.ndarray, terms: np.ndarray, base: int, rows: int, peaks: Pointer
) -> int:
    """Returns a bound of the node's values, or NONE on a fault."""
    if node.kind == CARRIED:
        return 1
    if node.kind == ANY:
        pool_any(node, nodes[node.source], base, rows)
        return 1
    if node.kind == COUNT:
        return pool_count(node, nodes[node.source], base, rows)
    peak, careful = prepare(node, nodes, terms, base, rows, peaks)
    if peak == NONE:
        fault = True
    elif node.lanes == 16:
        fault = _update(node, nodes, terms, base, rows, careful, 16)
    elif node.lanes == 32:
        fault = _update(node, nodes, terms, base, rows, careful, 32)
    elif node.lanes == 64:
        fault = _update(node, nodes, terms, base, rows, careful, 64)
    else:
        fault = _update(node, nodes, terms, base, rows, careful, 128)
    if fault or (node.kind == LEAKY and update_leaky(node, base, rows)):
        return NONE
    return peak if node.kind == SUM else 1


@routine
def _update(
    node: Record,
    nodes: np.ndarray,
    terms: np.ndarray,
    base: int,
    rows: int,
    careful: bool,
    lanes: int,
) -> bool:
    if node.kind == GATE:
        update_gate(node, nodes, terms, base, rows, lanes)
        return False
    return update(node, nodes, terms, base, rows, careful, lanes)
