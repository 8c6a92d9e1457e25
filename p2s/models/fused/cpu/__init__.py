"""Training's kernels on the CPU, in numba: threaded over rows, and vectorised over channels."""

from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from p2s.jit import inline, kernel
from p2s.jit.memory import load_first, store_first
from p2s.jit.vector import Vector

BLOCK = 256
"""Rows to a partial sum. It is fixed, so that no result depends on the number of threads."""
LANES = 32

threaded = partial(kernel, parallel=True)


def launch(function: Any, *arguments: Any) -> None:
    """Run `function` on as many threads as torch has."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    if torch.get_num_threads() != threads:  # numba starts by setting OpenMP, which torch shares
        torch.set_num_threads(threads)
    function(*map(_for_numba, arguments))


def _for_numba(argument: Any) -> Any:
    if isinstance(argument, Tensor):
        return argument.detach().numpy()
    return tuple(map(np.float32, argument)) if isinstance(argument, tuple) else argument


@inline
def add_to(sums: Any, at: int, vector: Vector, count: int) -> None:
    store_first(sums, at, load_first(sums, at, LANES, count) + vector, count)
