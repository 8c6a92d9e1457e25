"""Choosing the size of a tile, and giving each of its buffers a place."""

import math
import threading
from collections.abc import Sequence

import numpy as np

from p2s.jit.positions import OVERRUN
from p2s.runtime.fast import tables, weights
from p2s.runtime.fast.tables import EVENT_GROUP, NONE, PRODUCT_LANES, TEAM, WORD, Record

_LEAST_BYTES, _MOST_BYTES = 256 << 10, 1 << 20
_CELL_GROUP = max(PRODUCT_LANES // min(tables.NARROW), TEAM)  # the most cells taken at once
_SPILL = _CELL_GROUP * WORD + weights.CACHE_LINE  # whole vectors are stored past a buffer's end


class Workspace:
    """Fills in the places in `nodes` and `terms`. The `kept` nodes' values last out the tile."""

    def __init__(
        self,
        nodes: np.ndarray,
        terms: np.ndarray,
        kept: Sequence[int],
        counts_graded: bool,
        row_multiple: int,
        weight_bytes: int,
    ) -> None:
        indices, graded = np.arange(len(nodes)), nodes["graded"] != 0
        wanted = np.isin(indices, [*kept, *terms["source"][terms["kind"] != tables.PRODUCT]])
        valued = graded & (wanted | (nodes["kind"] != tables.INPUT))
        marked = ~graded | (nodes["levels"] > 0) | counts_graded
        hosts = _hosts(nodes, terms, kept)
        value_bytes = np.where(nodes["short"], 2, 4) * (valued & (hosts == indices))
        cell_bytes = nodes["width"] * (value_bytes + nodes["digits"] + 0.5)
        self.row_bytes = 4 * WORD + float((cell_bytes * nodes["steps"] / nodes["period"]).sum())
        # A tile reads all the weights once, so many weights call for a large one.
        rows = int(np.clip(2 * weight_bytes, _LEAST_BYTES, _MOST_BYTES) / self.row_bytes)
        unit = math.lcm(row_multiple, _CELL_GROUP)
        self.tile_rows = rows // unit * unit or max(rows // row_multiple, 1) * row_multiple

        self._size, self._own = 0, threading.local()
        cells = self.tile_rows // nodes["period"] * nodes["steps"]
        summed = ((cells + _CELL_GROUP) * nodes["width"] * (nodes["kind"] == tables.SUMMING)).max()
        arriving, terms["sums_at"], terms["shorts_at"] = (self._take(n * summed) for n in (4, 4, 2))
        terms["shared_at"] = self._take(2 * tables.BLOCK * cells.max() // TEAM)
        terms["paged_at"] = self._take(2 * tables.BLOCK * cells.max())
        for index, (node, count) in enumerate(zip(nodes, cells, strict=True)):
            node["bits_at"] = self._take(count * node["width"] // 8) if marked[index] else NONE
            if value_bytes[index]:
                node["values_at"] = self._take(value_bytes[index] * count * node["width"])
            elif valued[index]:
                node["values_at"] = nodes[hosts[index]]["values_at"]
            else:
                node["values_at"] = arriving if node["kind"] == tables.SUMMING else NONE
            self._place_messages(node, count)

    def address(self) -> int:
        """Of the calling thread's own memory."""
        if not hasattr(self._own, "address"):
            self._own.memory = weights.allocate(self._size)
            self._own.address = self._own.memory.ctypes.data
        return self._own.address

    def _take(self, size: int) -> int:
        start = self._size
        self._size += _with_spill(size)
        return start

    def _place_messages(self, node: Record, cells: int) -> None:
        """In the forms that synapses read."""
        if node["levels"]:
            pages = max(node["width"] // (tables.PAGE_WORDS * WORD), 1)
            most = node["channels"] * (node["levels"] + 1) + 3 * EVENT_GROUP * pages
            node["events_at"] = self._take(2 * (cells * most + OVERRUN))
            node["starts_at"] = self._take(8 * (3 * cells + 1) * pages)
            node["usual_at"] = self._take(cells * node["width"] // 8)
        if node["digits"]:
            node["digit_bytes"] = _with_spill(cells * WORD)
            node["digits_at"] = self._take(4 * -(-node["width"] // WORD) * node["digit_bytes"])


def _with_spill(size: int) -> int:
    return int(size // weights.CACHE_LINE * weights.CACHE_LINE + _SPILL)


def _hosts(nodes: np.ndarray, terms: np.ndarray, kept: Sequence[int]) -> np.ndarray:
    """Whose place each node's values take: a sum may overwrite a shortcut that is read no more."""
    hosts = np.arange(len(nodes))
    for index, node in enumerate(nodes):
        own = terms[node["first_term"] : node["last_term"]]
        if node["graded"] and len(own) and own[0]["kind"] == tables.SHORTCUT:
            source = own[0]["source"]
            spent = source not in kept and source not in terms["source"][node["first_term"] + 1 :]
            if spent and nodes[source]["short"] == node["short"]:
                hosts[index] = source
    return hosts
