"""Max pooling of a membrane. `cuda.pooling` says what each pass does."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import float32, int32, prange
from torch import Tensor

from p2s.jit import inline
from p2s.jit.lanes import cast, full, where
from p2s.jit.memory import load_first, prefetch, store_first
from p2s.models.fused import Term
from p2s.models.fused.cpu import LANES, launch, threaded
from p2s.models.fused.cpu.membrane import gathered, potential, through_statistics
from p2s.models.fused.cpu.neurons import reciprocal


def pool(
    terms: Sequence[Term], members: int, highest: Tensor, winners: Tensor, winning: Tensor | None
) -> None:
    winning = highest[:0] if winning is None else winning
    launch(_pool, *gathered(terms), members, highest, winners, winning)


def unpool(grad: Tensor, winners: Tensor, members: int, out: Tensor, *of_norm: Tensor) -> None:
    launch(_unpool, grad, winners, members, out, *(of_norm or [grad[:0]] * 4))


@inline
def _fetch(addresses: Any, at: int) -> None:
    """Ask for the next group early: the processor does not foresee these strides."""
    for term in range(len(addresses)):
        for line in range(0, 4 * LANES, 64):
            prefetch(addresses[term] + 4 * at + line)


@threaded
def _pool(
    addresses: Any, affines: Any, members: int, highest: Any, winners: Any, winning: Any
) -> None:
    groups, channels = highest.shape
    for unsigned in prange(groups):
        group, zero, nobody = np.int64(unsigned), full(0, float32, LANES), full(0, int32, LANES)
        for c in range(0, channels, LANES):
            best, won, total, count = zero - np.inf, nobody, zero, zero
            for member in range(members):
                at = (group * members + member) * channels + c
                _fetch(addresses, at + members * channels)
                current, last = potential(addresses, affines, at, c)
                beaten, reaches = current > best, current >= best
                won = where(beaten, nobody, won) | where(reaches, nobody + (1 << member), nobody)
                total = where(beaten, zero, total) + where(reaches, last, zero)
                count = where(beaten, zero, count) + where(reaches, zero + 1, zero)
                best = where(current == current, where(beaten, current, best), current)  # NaN wins
            at, left = group * channels + c, channels - c
            store_first(highest, at, best, left)
            store_first(winners, at, won, left)
            if len(winning):
                store_first(winning, at, total * reciprocal(count), left)


@threaded
def _unpool(
    grad: Any, winners: Any, members: int, out: Any, values: Any, affine: Any, through: Any,
    of_values: Any,
) -> None:  # fmt: skip
    groups, channels = grad.shape
    for unsigned in prange(groups):
        group, zero = np.int64(unsigned), full(0, float32, LANES)
        for c in range(0, channels, LANES):
            at, left = group * channels + c, channels - c
            won, count = load_first(winners, at, LANES, left), full(0, int32, LANES)
            for member in range(members):
                count += won >> member & 1
            share = load_first(grad, at, LANES, left) * reciprocal(cast(count, float32))
            for member in range(members):
                at = (group * members + member) * channels + c
                result = where(won >> member & 1 != 0, share, zero)
                store_first(out, at, result, left)
                if len(values):
                    own = load_first(values, at, LANES, left)
                    own = through_statistics(result, own, affine, through, c)
                    store_first(of_values, at, own, left)
