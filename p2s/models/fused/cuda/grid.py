"""GPU twins of the host's grid subsampling and ball search. They find the very same points."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from p2s.models.fused.cuda.geometry import distances, launch, load_points
from p2s.pointcloud.grid import CELLS_FROM_ORIGIN


def grid_subsample(values: Tensor, owners: Tensor, cell: float) -> tuple[Tensor, Tensor]:
    """The values must lie within `CELLS_FROM_ORIGIN` cells of the origin."""
    exact = values.double()
    divisor = exact.new_full((), cell)  # torch would multiply by the inverse of a plain number
    x, y, z = ((exact[:, :3] / divisor + 0.5).floor().long() + CELLS_FROM_ORIGIN).unbind(1)
    keys, order = (x << 42 | y << 21 | z).sort()
    owners, by_cloud = owners[order].sort(stable=True)
    keys, order = keys[by_cloud], order[by_cloud]
    ends = (keys != keys.roll(-1)) | (owners != owners.roll(-1))
    ends[-1:].fill_(True)
    lasts = ends.nonzero()[:, 0]
    counts = lasts.diff(prepend=lasts.new_full((1,), -1))
    means = torch.segment_reduce(exact[order], "mean", lengths=counts, unsafe=True)
    return means.float(), owners[lasts]


def radius_neighbours(
    points: Tensor, owners: Tensor, queries: Tensor, askers: Tensor, radius: float, limit: int, *,
    largest: int,
) -> Tensor:  # fmt: skip
    """No cloud has more than `largest` points. A row's order is not the host's."""
    starts, stops = (torch.searchsorted(owners, askers, right=right) for right in (False, True))
    found = torch.full((len(queries), limit), -1, dtype=torch.int32, device=points.device)
    arguments = starts, stops, queries.contiguous(), radius * radius, found, limit
    launch(_search, len(queries), 32, points, largest, *arguments)
    return found


@triton.jit
def _search(
    points: tensor, largest: tensor, block: constexpr, starts: tensor, stops: tensor,
    queries: tensor, square: tensor, found: tensor, limit: tensor,
) -> None:  # fmt: skip
    query, slots = tl.program_id(0).to(tl.int64), tl.arange(0, block)
    start = tl.load(starts + query)
    size = (tl.load(stops + query) - start).to(tl.int32)
    x, y, z = load_points(points + 3 * start, size, slots)
    gaps = distances(x, y, z, queries + 3 * query)
    gaps = tl.where((slots < size) & (gaps <= square), gaps, -1)
    for _ in range(limit, tl.sum((gaps >= 0).to(tl.int32))):
        # Drop the farthest. Of equals, the host keeps the smaller x, then the earlier point.
        tied = gaps == tl.max(gaps)
        tied &= x == tl.max(tl.where(tied, x, -float("inf")))
        gaps = tl.where(slots == tl.max(tl.where(tied, slots, 0)), -1, gaps)
    ranks = tl.cumsum((gaps >= 0).to(tl.int32)) - 1
    tl.store(found + query * limit + ranks, start + slots, gaps >= 0)
