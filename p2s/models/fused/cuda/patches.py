"""The GPU twin of the host's `describe_patches`. A program describes one ball of a few patches."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

PATCHES, POINTS = 32, 8
"""The pairs that a program weighs at once."""


def describe_patches(points: Tensor, centres: Tensor, radii: Tensor) -> Tensor:
    (batch, count, _), size = centres.shape, points.shape[1]
    out = points.new_empty((batch, count, 15 + 10 * len(radii)))
    products = torch.cat([points * points, points * points.roll(-1, -1)], -1).mean(1, keepdim=True)
    out[..., :3] = centres
    out[..., 3:15] = torch.cat([*centres.aminmax(dim=1, keepdim=True), 4 * products], -1)
    if len(radii):
        with torch.cuda.device_of(points):
            _describe_balls[batch, -(-count // PATCHES), len(radii)](
                points.contiguous(), size, centres.contiguous(), count, tuple(radii.tolist()), out,
                PATCHES, POINTS, num_warps=2,
            )  # fmt: skip
    return out


@triton.jit
def _describe_balls(
    points: tensor, size: tensor, centres: tensor, count: tensor, radii: tl.tuple, out: tensor,
    patches: constexpr, span: constexpr,
) -> None:  # fmt: skip
    cloud, ball, radius = tl.program_id(0).to(tl.int64), tl.program_id(2), radii[0]
    for other in tl.static_range(1, len(radii)):
        radius = tl.where(ball == other, radii[other], radius)
    patch = tl.program_id(1) * patches + tl.arange(0, patches)
    row, real = cloud * count + patch, patch < count
    cx, cy, cz = [tl.load(centres + 3 * row + axis, real, 0)[None, :] for axis in (0, 1, 2)]
    zero = tl.zeros((span, patches), tl.float32)
    mass, x, y, z, xx, yy, zz, xy, yz, zx = (
        zero,
        zero,
        zero,
        zero,
        zero,
        zero,
        zero,
        zero,
        zero,
        zero,
    )
    for first in tl.range(0, size, span, loop_unroll_factor=2):
        point = first + tl.arange(0, span)[:, None]
        at, inside = points + 3 * (cloud * size + point), point < size
        dx, dy = tl.load(at, inside, 0) - cx, tl.load(at + 1, inside, 0) - cy
        dz = tl.load(at + 2, inside, 0) - cz
        weight = tl.maximum(tl.where(inside, radius * radius, 0) - dx * dx - dy * dy - dz * dz, 0)
        wx, wy, wz = weight * dx, weight * dy, weight * dz
        mass, x, y, z = mass + weight, x + wx, y + wy, z + wz
        xx, yy, zz = xx + wx * dx, yy + wy * dy, zz + wz * dz
        xy, yz, zx = xy + wx * dy, yz + wy * dz, zx + wz * dx
    total, square = tl.sum(mass, 0), radius * radius
    moments = [tl.sum(each, 0) / total for each in (x, y, z, xx, yy, zz, xy, yz, zx)]
    out += row * (15 + 10 * len(radii)) + 15 + 10 * ball
    tl.store(out, tl.log(total * 8 / (size * square * square)) / 2, real)
    for axis in tl.static_range(3):
        mean, following = moments[axis], moments[(axis + 1) % 3]
        tl.store(out + 1 + axis, mean * 3 / radius, real)
        tl.store(out + 4 + axis, (moments[3 + axis] - mean * mean) * 8 / square, real)
        tl.store(out + 7 + axis, (moments[6 + axis] - mean * following) * 8 / square, real)
