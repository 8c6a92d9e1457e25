"""One run of a plan between tensors, its rows shared among threads."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from p2s.jit.memory import address_of
from p2s.pointcloud.rows import Rows
from p2s.runtime.fast.interpreter import run_rows
from p2s.runtime.fast.plan import Plan
from p2s.runtime.workers import Workers

_WORTH_SHARING = 2 << 20
"""A run that fills this many bytes of workspace takes far longer than waking a thread."""
_TURNS = 4
"""Each thread's share comes in so many parts, so that one that starts late takes fewer."""
_ROWS_BYTES = 2 << 20
"""`Rows` are worked out so many bytes at a time: still in cache when read, and worth a call."""

Tensor = np.ndarray | Rows
"""`Rows` are for ports with one row for each of the segment's."""


class Job(NamedTuple):
    """There is a tensor for each port, and the first `inlets` are read. Nothing here is checked."""

    plan: Plan
    ports: np.ndarray
    inlets: int
    tensors: Sequence[Tensor]
    cloud_ends: np.ndarray

    def run(self, counts: np.ndarray, workers: Workers | None) -> bool:
        """Returns whether there was a fault."""
        rows, space = int(self.cloud_ends[-1]), self.plan.workspace
        if not (workers and workers.idle and rows * space.row_bytes >= _WORTH_SHARING):
            return self._run_part(0, rows, counts)
        threads = 1 + workers.idle
        size = min(
            _share(rows, threads * _TURNS, space.tile_rows),
            _share(rows, threads, self.plan.row_multiple),
        )
        shares = np.zeros((-(-rows // size), *counts.shape), np.int64)
        parts = [(n * size, min(n * size + size, rows), own) for n, own in enumerate(shares)]
        faults = workers.map(lambda part: self._run_part(*part), parts)
        counts += shares.sum(axis=0)
        return any(faults)

    def _run_part(self, start: int, stop: int, counts: np.ndarray) -> bool:
        plan, space = self.plan, self.plan.workspace
        pending = {n: each for n, each in enumerate(self.tensors) if isinstance(each, Rows)}
        places = np.array([n for each in self.tensors for n in _place(each, 0)])
        tables = plan.nodes, plan.terms, self.ports, self.inlets, places, self.cloud_ends
        run = partial(run_rows, *tables, space.tile_rows, space.address())
        if not pending:
            return run(start, stop, counts)
        row_bytes = sum(4 * rows.shape[0] * rows.shape[2] for rows in pending.values())
        most = space.tile_rows * max(_ROWS_BYTES // (row_bytes * space.tile_rows), 1)
        for first in range(start, stop, most):
            size = min(most, stop - first)
            if first == start or size < most:
                parts = {n: rows.room(size) for n, rows in pending.items()}
            for n, part in parts.items():
                pending[n].fill(part, first)
                places[2 * n : 2 * n + 2] = _place(part, first)
            if run(first, first + size, counts):
                return True
        return False


def _share(rows: int, parts: int, multiple: int) -> int:
    return -(-rows // (parts * multiple)) * multiple


def _place(tensor: Tensor, first: int) -> tuple[int, int]:
    """Where row 0 would be, if the tensor begins at row `first`, and its stride between steps."""
    if isinstance(tensor, Rows):
        return 0, 0
    steps, rows, channels = tensor.shape
    return address_of(tensor) - first * channels * tensor.itemsize, (steps > 1) * rows * channels
