"""Pooling runs of rows, and counting messages. Both read only the packed bits."""

import numpy as np
from numpy import int32

from p2s.jit import inline, routine
from p2s.jit.lanes import cast, full, greatest, keep_rolled, mask_of
from p2s.jit.memory import Pointer
from p2s.jit.vector import maximum
from p2s.runtime.fast.cells import Cells, cells_of, count_set, get_word, put_values, put_word
from p2s.runtime.fast.tables import NONE, WORD, Record


@inline
def union(spikes: Cells, first: int, run: int, word: int) -> int:
    """The bits of a word that any of `run` cells has."""
    flags = 0
    for cell in range(first, first + run):
        flags |= get_word(spikes, cell, word)
        keep_rolled()
    return flags


@routine
def pool_any(node: Record, source: Record, base: int, rows: int) -> None:
    spikes, merged, run = cells_of(source, base), cells_of(node, base), node.period // source.period
    for cell in range(rows * node.steps):
        for word in range(merged.words):
            put_word(merged, cell, word, union(spikes, cell * run, run, word))


@routine
def pool_count(node: Record, source: Record, base: int, rows: int) -> int:
    """Returns the highest count, or NONE if it is out of range."""
    spikes, counts, run = cells_of(source, base), cells_of(node, base), node.period // source.period
    highest = full(0, int32, WORD)
    for cell in range(rows * node.steps):
        for word in range(counts.words):
            total = full(0, int32, WORD)
            for member in range(cell * run, (cell + 1) * run):
                total += cast(mask_of(get_word(spikes, member, word)), int32)
                keep_rolled()
            put_values(counts, cell, word, total)
            highest = maximum(highest, total)
    return greatest(highest) if greatest(highest) <= node.high else NONE


@routine
def count_messages(
    node: Record, base: int, first: int, rows: int, ends: np.ndarray, cloud: int, counts: Pointer
) -> None:
    """Add the messages of `rows` rows, from `first` in `cloud` on. The clouds stop at `ends`."""
    cells, row = cells_of(node, base), 0
    while row < rows:
        end = min(ends[cloud] // node.period - first, rows)
        for step in range(node.steps if end > row else 0):
            counts[cloud] += count_set(cells, step * rows + row, end - row) * node.repeats
        row, cloud = max(row, end), cloud + 1
