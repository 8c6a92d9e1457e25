"""Max pooling of a membrane over each run of `members` rows. A tile's rows are groups."""

from collections.abc import Sequence

import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from p2s.models.fused import Term
from p2s.models.fused.cuda.membrane import potential, through_statistics
from p2s.models.fused.cuda.tiles import Tiling, read, tile, tiled

TILE = 512


def pool(
    terms: Sequence[Term], members: int, highest: Tensor, winners: Tensor, winning: Tensor | None
) -> None:
    """Write each maximum, a bit for each member that has it, and their mean in the last term."""
    arguments = *zip(*terms, strict=True), members, highest, winners, winning
    Tiling(highest.shape, TILE).run(_pool, highest, *arguments)


def unpool(grad: Tensor, winners: Tensor, members: int, out: Tensor, *of_norm: Tensor) -> None:
    """Share `grad` among the winners. `of_norm`, if given, are the arguments of `combine`."""
    arguments = grad, winners, members, out, *(of_norm or [None] * 4)
    Tiling(grad.shape, 2 * TILE).run(_unpool, grad, *arguments)


@tiled
def _pool(
    rows: tensor, channels: tensor, height: constexpr, width: constexpr, values: tl.tuple,
    affines: tl.tuple, members: constexpr, highest: tensor, winners: tensor, winning: tensor,
) -> None:  # fmt: skip
    group, column, inside = tile(tl.program_id(0), rows, channels, height, width)
    best, won = (
        tl.full((height, width), -float("inf"), tl.float32),
        tl.zeros_like(inside.to(tl.int32)),
    )
    total, count = tl.zeros_like(best), tl.zeros_like(best)
    for member in tl.range(members, loop_unroll_factor=2):
        at = (group * members + member) * channels + column
        current, last = potential(values, affines, at, inside, channels, width)
        beaten, reaches = current > best, current >= best
        won = tl.where(beaten, 0, won) | (reaches.to(tl.int32) << member)
        total = tl.where(beaten, 0, total) + tl.where(reaches, last, 0)
        count = tl.where(beaten, 0, count) + reaches.to(tl.float32)
        best = tl.maximum(best, current, tl.PropagateNan.ALL)
    at = group * channels + column
    tl.store(highest + at, best, inside)
    tl.store(winners + at, won, inside)
    if winning is not None:
        tl.store(winning + at, total / count, inside)


@tiled
def _unpool(
    rows: tensor, channels: tensor, height: constexpr, width: constexpr, grad: tensor,
    winners: tensor, members: constexpr, out: tensor, values: tensor, affine: tensor,
    through: tensor, of_values: tensor,
) -> None:  # fmt: skip
    group, column, inside = tile(tl.program_id(0), rows, channels, height, width)
    won = tl.load(winners + group * channels + column, inside, 1)
    count = tl.zeros_like(won)
    for member in tl.static_range(members):
        count += (won >> member) & 1
    share = read(grad + group * channels + column, inside) / count
    for member in range(members):
        at = (group * members + member) * channels + column
        result = tl.where((won >> member) & 1 != 0, share, 0)
        if values is not None:
            own = read(values + at, inside)
            own = through_statistics(result, own, affine, through, channels, width)
            tl.store(of_values + at, own, inside)
        tl.store(out + at, result, inside)
