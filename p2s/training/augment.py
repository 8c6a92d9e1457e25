"""Random changes to a batch, on its own device. None waits for a value, so a CUDA graph holds them.

Targets are class shares: [B, classes], or [B, N, classes] with a row that follows each point.
"""

import math

import torch
from torch import Tensor

from p2s.models.geometry import gather
from p2s.pointcloud.preprocess import Preprocessing
from p2s.training.recipe import Augment

VIEW_CELLS, VIEW_DEPTH = 16, 0.12
"""A view is a depth image of this many cells across, which sees this far behind its front point."""


def augment(
    clouds: Tensor, targets: Tensor, settings: Augment, preprocessing: Preprocessing
) -> tuple[Tensor, Tensor]:
    if settings.dropout or settings.partial:
        rows = _refilled(_survivors(clouds[..., :3], settings))
        clouds = gather(clouds, rows)
        targets = gather(targets, rows) if targets.dim() == 3 else targets
    clouds = _moved(clouds, settings, preprocessing)
    return _mixed(clouds, targets, settings.mix) if settings.mix else (clouds, targets)


def _uniform(like: Tensor, low: float, high: float, *shape: int) -> Tensor:
    """Draws of `shape` for each cloud."""
    return like.new_empty((len(like), *shape)).uniform_(min(low, high), max(low, high))


def _survivors(points: Tensor, settings: Augment) -> Tensor:
    kept = _uniform(points, 0, 1, points.shape[1]) >= _uniform(points, 0, settings.dropout, 1)
    if settings.partial:
        kept &= visible(points) | (_uniform(points, 0, 1, 1) >= settings.partial)
    return kept


def visible(points: Tensor) -> Tensor:
    """Which points [B, N] a distant viewer sees, from any side and up to 60° above the horizon."""
    x, y, z = (points / points.norm(dim=-1).amax(1).clamp(min=1e-9)[:, None, None]).unbind(-1)
    towards, across = _turned(x, y, _uniform(points, 0, 2 * math.pi, 1))
    towards, up = _turned(towards, z, _uniform(points, -math.pi / 3, 0, 1))
    column, row = (
        ((v + 1) * (VIEW_CELLS / 2)).long().clamp(0, VIEW_CELLS - 1) for v in (across, up)
    )
    cells = row * VIEW_CELLS + column
    front = points.new_full((len(points), VIEW_CELLS**2), -1).scatter_reduce(
        1, cells, towards, "amax"
    )
    return towards >= front.gather(1, cells) - VIEW_DEPTH


def _refilled(kept: Tensor) -> Tensor:
    """Rows [B, N] that go round the kept points, as preprocessing fills up a small cloud."""
    order = (torch.rand_like(kept, dtype=torch.float32) - kept.float()).argsort(1)
    places = torch.arange(kept.shape[1], device=kept.device)
    return order.gather(1, places % kept.sum(1, keepdim=True).clamp(min=1))


def _turned(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    cos, sin = angle.cos(), angle.sin()
    return x * cos - y * sin, x * sin + y * cos


def _moved(clouds: Tensor, settings: Augment, preprocessing: Preprocessing) -> Tensor:
    stretch = _uniform(clouds, *settings.stretch, 1, 3)
    for axis in settings.mirror:
        stretch[..., "xyz".index(axis)] *= 1 - 2 * _uniform(clouds, 0, 1, 1).round()
    turns = None if settings.rotate == "none" else _uniform(clouds, 0, 4, 1)

    def rotated(vectors: Tensor) -> Tensor:
        if turns is None:
            return vectors
        angle = (turns.floor() if settings.rotate == "quarter" else turns) * (math.pi / 2)
        x, y, z = vectors.unbind(-1)
        return torch.stack([*_turned(x, y, angle), z], -1)

    points, growth = rotated(clouds[..., :3] * stretch), stretch[..., 2:].abs()
    if settings.warp:
        waves = (points[..., None] * _uniform(points, -3, 3, 1, 3, 3)).sum(-2)
        bends = torch.sin(waves + _uniform(points, 0, 2 * math.pi, 1, 3))
        points = points + bends * _uniform(points, 0, settings.warp, 1, 1)
    if settings.noise:
        points = points + torch.randn_like(points) * _uniform(points, 0, settings.noise, 1, 1)
    if settings.renormalise:
        points = points - points.mean(1, keepdim=True)
        radius = points.norm(dim=-1, keepdim=True).amax(1, keepdim=True).clamp(min=1e-9)
        points, growth = points / radius, growth / radius
    scale = _uniform(points, *settings.scale, 1, 1)
    points = torch.addcmul(_uniform(points, -settings.shift, settings.shift, 1, 3), points, scale)
    if settings.jitter:
        points = points.add(torch.randn_like(points), alpha=settings.jitter)

    moved = torch.cat([points, clouds[..., 3:]], -1)
    if "normals" in preprocessing.features:
        normals = moved[..., preprocessing.columns("normals")]
        normals.copy_(torch.nn.functional.normalize(rotated(normals / stretch), dim=-1))
    if "height" in preprocessing.features:
        moved[..., preprocessing.columns("height")] *= growth * scale
    return moved


def _mixed(clouds: Tensor, targets: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """Swap up to half of a cloud, around one of its points, for the next cloud's points there."""
    batch, size = clouds.shape[:2]
    spot = gather(clouds[..., :3], torch.randint(size, (batch, 1), device=clouds.device))
    others = clouds.roll(1, 0)
    own, taken = ((c[..., :3] - spot).square().sum(-1).argsort(1) for c in (clouds, others))
    count = (_uniform(clouds, 0, size / 2, 1) * (_uniform(clouds, 0, 1, 1) < share)).floor()
    swapped = (torch.arange(size, device=clouds.device) < count)[..., None]

    def mix(values: Tensor) -> Tensor:
        return torch.where(swapped, gather(values.roll(1, 0), taken), gather(values, own))

    if targets.dim() == 3:
        return mix(clouds), mix(targets)
    return mix(clouds), targets.lerp(targets.roll(1, 0), count / size)
