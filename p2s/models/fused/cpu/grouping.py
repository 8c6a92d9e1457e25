"""Grouping's passes, with a cloud to a thread. `cuda.grouping` says what each does."""

from typing import Any

import numpy as np
import torch
from numba import float32, prange
from torch import Tensor

from p2s.jit import inline
from p2s.jit.lanes import full
from p2s.jit.memory import load, load_first, store, store_first
from p2s.jit.vector import Vector
from p2s.models.fused import Dynamics, Groups
from p2s.models.fused.cpu import LANES, add_to, launch, threaded
from p2s.models.fused.cpu.neurons import fire, unfire
from p2s.pointcloud.blocks import aligned


def offset_sums(groups: Groups) -> Tensor:
    sums = _sums_for(groups)
    launch(_offset_sums, *groups, sums)
    return sums.sum(-1)


def group(
    groups: Groups, gain: Tensor, shift: Tensor, steps: int, dynamics: Dynamics, out: Tensor
) -> None:
    launch(_group, *groups, gain, shift, dynamics, out)


def gradient_sums(
    groups: Groups, gain: Tensor, shift: Tensor, steps: int, dynamics: Dynamics, grad: Tensor
) -> Tensor:
    sums = _sums_for(groups)
    launch(_gradient_sums, *groups, gain, shift, dynamics, grad, sums)
    return sums


def ungroup(
    groups: Groups, gain: Tensor, shift: Tensor, steps: int, dynamics: Dynamics, grad: Tensor,
    slope: Tensor, bias: Tensor, out: Tensor,
) -> None:  # fmt: skip
    launch(_ungroup, *groups, gain, shift, dynamics, grad, slope, bias, out)


def _sums_for(groups: Groups) -> Tensor:
    sources, batch, _, channels = groups.features.shape
    return torch.zeros(sources, batch, 2, channels, dtype=torch.float32)


@inline
def _cloud(features: Any, step: int, cloud: int) -> int:
    """The number of `cloud` at `step`, counted over steps and batch. A lone step is held."""
    return min(step, len(features) - 1) * features.shape[1] + cloud


@inline
def _place(features: Any, step: int, cloud: int, point: int, c: int) -> int:
    return (_cloud(features, step, cloud) * features.shape[2] + point) * features.shape[3] + c


@inline
def _read(features: Any, step: int, cloud: int, point: int, c: int) -> Vector:
    return load_first(
        features, _place(features, step, cloud, point, c), LANES, features.shape[3] - c
    )


@inline
def _gain(gain: Any, step: int, cloud: int, c: int) -> Vector:
    return load_first(gain, _cloud(gain, step, cloud) * gain.shape[2] + c, LANES, gain.shape[2] - c)


@inline
def _output(out: Any, step: int, cloud: int, centre: int, member: int, c: int) -> int:
    _, batch, centres, members, channels = out.shape
    return (((step * batch + cloud) * centres + centre) * members + member) * channels + c


@inline
def _offsets_back(
    features: Any, pair: Any, gain: Any, shift: Any, dynamics: Any, grad: Any, window: Any
) -> None:
    """Fill `window` [steps, 2, LANES] with a member's offsets, and their currents' gradients."""
    cloud, centre, member, own, other, c = pair
    voltage = later = full(0, float32, LANES)
    left = len(shift) - c
    for step in range(len(grad)):
        offset = _read(features, step, cloud, other, c) - _read(features, step, cloud, own, c)
        current = offset * _gain(gain, step, cloud, c) + load_first(shift, c, LANES, left)
        voltage, _, excess = fire(voltage, current, dynamics)
        store(window, 2 * step * LANES, offset)
        store(window, (2 * step + 1) * LANES, excess)
    for step in range(len(grad) - 1, -1, -1):
        given = load_first(grad, _output(grad, step, cloud, centre, member, c), LANES, left)
        later, result = unfire(later, load(window, (2 * step + 1) * LANES, LANES), given, dynamics)
        store(window, (2 * step + 1) * LANES, result)


@threaded
def _offset_sums(features: Any, centres: Any, near: Any, sums: Any) -> None:
    sources, batch, _, channels = features.shape
    for number in prange(sources * batch):
        step, cloud = divmod(np.int64(number), batch)
        for centre in range(centres.shape[1]):
            for c in range(0, channels, LANES):
                own = _read(features, step, cloud, centres[cloud, centre], c)
                first = second = full(0, float32, LANES)
                for member in range(near.shape[2]):
                    offset = _read(features, step, cloud, near[cloud, centre, member], c) - own
                    first, second = first + offset, second + offset * offset
                at = 2 * _cloud(features, step, cloud) * channels + c
                add_to(sums, at, first, channels - c)
                add_to(sums, at + channels, second, channels - c)


@threaded
def _group(
    features: Any, centres: Any, near: Any, gain: Any, shift: Any, dynamics: Any, out: Any
) -> None:
    (batch, count, members), channels = near.shape, len(shift)
    for number in prange(batch * count):
        cloud, centre = divmod(np.int64(number), count)
        for member in range(members):
            for c in range(0, channels, LANES):
                voltage = own_voltage = full(0, float32, LANES)
                left = channels - c
                for step in range(len(out)):
                    own = _read(features, step, cloud, centres[cloud, centre], c)
                    offset = _read(features, step, cloud, near[cloud, centre, member], c) - own
                    current = offset * _gain(gain, step, cloud, c) + load_first(
                        shift, c, LANES, left
                    )
                    at = _output(out, step, cloud, centre, member, c)
                    voltage, output, _ = fire(voltage, current, dynamics)
                    store_first(out, at, output, left)
                    own_voltage, output, _ = fire(own_voltage, own, dynamics)
                    store_first(out, at + channels, output, left)


@threaded
def _gradient_sums(
    features: Any, centres: Any, near: Any, gain: Any, shift: Any, dynamics: Any, grad: Any,
    sums: Any,
) -> None:  # fmt: skip
    (batch, count, members), channels = near.shape, len(shift)
    for unsigned in prange(batch):
        cloud, window = np.int64(unsigned), aligned(len(grad), 2 * LANES, float32)
        for centre in range(count):
            for member in range(members):
                own, other = centres[cloud, centre], near[cloud, centre, member]
                for c in range(0, channels, LANES):
                    pair = cloud, centre, member, own, other, c
                    _offsets_back(features, pair, gain, shift, dynamics, grad, window)
                    for step in range(len(grad)):
                        offset = load(window, 2 * step * LANES, LANES)
                        result = load(window, (2 * step + 1) * LANES, LANES)
                        at = 2 * _cloud(features, step, cloud) * channels + c
                        add_to(sums, at, result, channels - c)
                        add_to(sums, at + channels, result * offset, channels - c)


@threaded
def _ungroup(
    features: Any, centres: Any, near: Any, gain: Any, shift: Any, dynamics: Any, grad: Any,
    slope: Any, bias: Any, out: Any,
) -> None:  # fmt: skip
    (batch, count, members), channels, steps = near.shape, len(shift), len(grad)
    for unsigned in prange(batch):
        cloud, window = np.int64(unsigned), aligned(steps, 2 * LANES, float32)
        for centre in range(count):
            own = centres[cloud, centre]
            for member in range(members):
                other = near[cloud, centre, member]
                for c in range(0, channels, LANES):
                    pair = cloud, centre, member, own, other, c
                    _offsets_back(features, pair, gain, shift, dynamics, grad, window)
                    for step in range(steps):
                        result = load(window, (2 * step + 1) * LANES, LANES)
                        result *= _gain(gain, step, cloud, c)
                        if step < len(features):
                            offset = load(window, 2 * step * LANES, LANES)
                            result += offset * slope[step, cloud, 0] + bias[step, cloud, 0]
                        add_to(out, _place(features, step, cloud, other, c), result, channels - c)
                        add_to(out, _place(features, step, cloud, own, c), 0 - result, channels - c)
            for c in range(0, channels, LANES):
                _centre_back(features, (cloud, centre, own, c), dynamics, grad, window, out)


@inline
def _centre_back(
    features: Any, which: Any, dynamics: Any, grad: Any, window: Any, out: Any
) -> None:
    """Add the gradient of the centre's features, which all its members show."""
    (cloud, centre, own, c), channels = which, features.shape[3]
    voltage = later = full(0, float32, LANES)
    for step in range(len(grad)):
        voltage, _, excess = fire(voltage, _read(features, step, cloud, own, c), dynamics)
        store(window, step * LANES, excess)
    for step in range(len(grad) - 1, -1, -1):
        given = full(0, float32, LANES)
        for member in range(grad.shape[3]):
            at = _output(grad, step, cloud, centre, member, channels + c)
            given += load_first(grad, at, LANES, channels - c)
        later, result = unfire(later, load(window, step * LANES, LANES), given, dynamics)
        add_to(out, _place(features, step, cloud, own, c), result, channels - c)
