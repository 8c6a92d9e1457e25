"""Grouping's passes. A tile's rows are centres of one cloud, and a program visits their members."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from p2s.models.fused import Dynamics, Groups
from p2s.models.fused.cuda.neurons import fire, neuron_arguments, unfire
from p2s.models.fused.cuda.tiles import Tiling, by_channel, read, store_sums, tile, tiled

TILE = 512


def offset_sums(groups: Groups) -> Tensor:
    """[S, B, 2]: of each cloud's offsets, and of their squares."""
    return _with_sums(_offset_sums, groups).sum((2, 4))


def group(
    groups: Groups, gain: Tensor, shift: Tensor, steps: int, dynamics: Dynamics, out: Tensor
) -> None:
    _run(_group, groups, gain, shift, *neuron_arguments(steps, dynamics), out)


def gradient_sums(
    groups: Groups, gain: Tensor, shift: Tensor, steps: int, dynamics: Dynamics, grad: Tensor
) -> Tensor:
    """[S, B, 2, C]: of the scaled offsets' gradient, alone and times the offsets."""
    arguments = gain, shift, *neuron_arguments(steps, dynamics), grad
    return _with_sums(_gradient_sums, groups, *arguments).sum(2)


def ungroup(
    groups: Groups, gain: Tensor, shift: Tensor, steps: int, dynamics: Dynamics, grad: Tensor,
    slope: Tensor, bias: Tensor, out: Tensor,
) -> None:  # fmt: skip
    """Add the features' gradient to `out`. The deviation's part is `offset·slope + bias`."""
    _run(_ungroup, groups, gain, shift, *neuron_arguments(steps, dynamics), grad, slope, bias, out)


def _tiling(groups: Groups) -> Tiling:
    return Tiling((groups.centres.shape[1], groups.features.shape[-1]), TILE)


def _run(kernel: Any, groups: Groups, *arguments: Any) -> None:
    sources, batch, points, _ = groups.features.shape
    sizes = sources, points, groups.near.shape[-1]
    _tiling(groups).run(kernel, groups.features, *groups, *sizes, *arguments, layers=batch)


def _with_sums(kernel: Any, groups: Groups, *arguments: Any) -> Tensor:
    sources, batch, _, channels = groups.features.shape
    shape = sources, batch, _tiling(groups).down, 2, channels
    sums = groups.features.new_empty(shape, dtype=torch.float32)
    _run(kernel, groups, *arguments, sums)
    return sums


@triton.jit
def _cloud(step: constexpr) -> Any:
    """This program's cloud at `step`, counted over steps and batch."""
    return (step * tl.num_programs(2) + tl.program_id(2)).to(tl.int64)


@triton.jit
def _places(
    indices: tensor, real: tensor, sources: constexpr, points: tensor, channels: tensor,
    column: tensor,
) -> Any:  # fmt: skip
    """For each source step, where the features lie of the points that `indices` point to."""
    point = tl.load(indices, real, 0)
    places: tl.tuple = ()
    for source in tl.static_range(sources):
        places += ((_cloud(source) * points + point) * channels + column,)
    return places


@triton.jit
def _centres(
    rows: tensor, channels: tensor, height: constexpr, width: constexpr, features: tensor,
    centres: tensor, sources: constexpr, points: tensor,
) -> Any:  # fmt: skip
    """This program's tile, its groups, which are real, and the centres' places and features."""
    centre, column, inside = tile(tl.program_id(0), rows, channels, height, width)
    group, real = _cloud(0) * rows + centre, centre < rows
    homes = _places(centres + group, real, sources, points, channels, column)
    owns = [read(features + home, inside) for home in homes]
    return centre, column, inside, group, real, homes, owns


@triton.jit
def _offsets(features: tensor, places: tl.tuple, owns: tl.tuple, inside: tensor) -> Any:
    offsets: tl.tuple = ()
    for source in tl.static_range(len(owns)):
        offsets += (read(features + places[source], inside) - owns[source],)
    return offsets


@triton.jit
def _held(window: tl.tuple, steps: constexpr) -> Any:
    held: tl.tuple = ()
    for step in tl.static_range(steps):
        held += (window[step % len(window)],)
    return held


@triton.jit
def _folded(window: tl.tuple, sources: constexpr) -> Any:
    """The transpose of `_held`."""
    if sources < len(window):
        total = window[0]
        for step in tl.static_range(1, len(window)):
            total += window[step]
        window = (total,)
    return window


@triton.jit
def _added(first: tl.tuple, second: tl.tuple) -> Any:
    sums: tl.tuple = ()
    for step in tl.static_range(len(first)):
        sums += (first[step] + second[step],)
    return sums


@triton.jit
def _multiplied(first: tl.tuple, second: tl.tuple) -> Any:
    products: tl.tuple = ()
    for step in tl.static_range(len(first)):
        products += (first[step] * second[step],)
    return products


@triton.jit
def _gains(gain: tensor, sources: constexpr, channels: tensor, width: constexpr) -> Any:
    gains: tl.tuple = ()
    for source in tl.static_range(sources):
        gains += (by_channel(gain, _cloud(source), channels, width),)
    return gains


@triton.jit
def _currents(offsets: tl.tuple, gains: tl.tuple, shift: tensor, steps: constexpr) -> Any:
    return _held([scaled + shift for scaled in _multiplied(offsets, gains)], steps)


@triton.jit
def _outputs(
    centre: tensor, member: tensor, column: tensor, rows: tensor, members: constexpr,
    channels: tensor, steps: constexpr,
) -> Any:  # fmt: skip
    """For each step, where a member's offsets go. Its centre's features lie `channels` further."""
    places: tl.tuple = ()
    for step in tl.static_range(steps):
        places += (((_cloud(step) * rows + centre) * members + member) * 2 * channels + column,)
    return places


@triton.jit
def _store_sums(
    sums: tensor, firsts: tl.tuple, seconds: tl.tuple, channels: tensor, width: constexpr
) -> None:
    for source in tl.static_range(len(firsts)):
        part = _cloud(source) * tl.num_programs(0) + tl.program_id(0)
        store_sums(sums, part, firsts[source], seconds[source], channels, width)


@tiled
def _offset_sums(
    rows: tensor, channels: tensor, height: constexpr, width: constexpr, features: tensor,
    centres: tensor, near: tensor, sources: constexpr, points: tensor, members: constexpr,
    sums: tensor,
) -> None:  # fmt: skip
    _, column, inside, group, real, _, owns = _centres(
        rows, channels, height, width, features, centres, sources, points
    )
    firsts = [tl.zeros_like(own) for own in owns]
    seconds = firsts
    for member in tl.range(members, loop_unroll_factor=2):
        places = _places(near + group * members + member, real, sources, points, channels, column)
        offsets = _offsets(features, places, owns, inside)
        firsts, seconds = _added(firsts, offsets), _added(seconds, _multiplied(offsets, offsets))
    _store_sums(sums, firsts, seconds, channels, width)


@tiled
def _group(
    rows: tensor, channels: tensor, height: constexpr, width: constexpr, features: tensor,
    centres: tensor, near: tensor, sources: constexpr, points: tensor, members: constexpr,
    gain: tensor, shift: tensor, steps: constexpr, settings: tl.tuple, surrogate: constexpr,
    out: tensor,
) -> None:  # fmt: skip
    centre, column, inside, group, real, _, owns = _centres(
        rows, channels, height, width, features, centres, sources, points
    )
    gains, shift = _gains(gain, sources, channels, width), by_channel(shift, 0, channels, width)
    own_spikes = fire(_held(owns, steps), settings, surrogate)
    for member in range(members):
        places = _places(near + group * members + member, real, sources, points, channels, column)
        currents = _currents(_offsets(features, places, owns, inside), gains, shift, steps)
        spikes = fire(currents, settings, surrogate)
        outputs = _outputs(centre, member, column, rows, members, channels, steps)
        for step in tl.static_range(steps):
            tl.store(out + outputs[step], spikes[step], inside)
            tl.store(out + outputs[step] + channels, own_spikes[step], inside)


@tiled
def _gradient_sums(
    rows: tensor, channels: tensor, height: constexpr, width: constexpr, features: tensor,
    centres: tensor, near: tensor, sources: constexpr, points: tensor, members: constexpr,
    gain: tensor, shift: tensor, steps: constexpr, settings: tl.tuple, surrogate: constexpr,
    grad: tensor, sums: tensor,
) -> None:  # fmt: skip
    centre, column, inside, group, real, _, owns = _centres(
        rows, channels, height, width, features, centres, sources, points
    )
    gains, shift = _gains(gain, sources, channels, width), by_channel(shift, 0, channels, width)
    firsts = [tl.zeros_like(own) for own in owns]
    seconds = firsts
    for member in range(members):
        outputs = _outputs(centre, member, column, rows, members, channels, steps)
        grads = [read(grad + output, inside) for output in outputs]
        places = _places(near + group * members + member, real, sources, points, channels, column)
        offsets = _offsets(features, places, owns, inside)
        grads = unfire(_currents(offsets, gains, shift, steps), grads, settings, surrogate)
        grads = _folded(grads, sources)
        firsts, seconds = _added(firsts, grads), _added(seconds, _multiplied(grads, offsets))
    _store_sums(sums, firsts, seconds, channels, width)


@tiled
def _ungroup(
    rows: tensor, channels: tensor, height: constexpr, width: constexpr, features: tensor,
    centres: tensor, near: tensor, sources: constexpr, points: tensor, members: constexpr,
    gain: tensor, shift: tensor, steps: constexpr, settings: tl.tuple, surrogate: constexpr,
    grad: tensor, slope: tensor, bias: tensor, out: tensor,
) -> None:  # fmt: skip
    centre, column, inside, group, real, homes, owns = _centres(
        rows, channels, height, width, features, centres, sources, points
    )
    gains, shift = _gains(gain, sources, channels, width), by_channel(shift, 0, channels, width)
    given = [tl.zeros_like(own) for own in owns]
    of_own_spikes = _held(given, steps)
    for member in range(members):
        outputs = _outputs(centre, member, column, rows, members, channels, steps)
        grads = [read(grad + output, inside) for output in outputs]
        of_own_spikes = _added(of_own_spikes, [read(grad + o + channels, inside) for o in outputs])
        places = _places(near + group * members + member, real, sources, points, channels, column)
        offsets = _offsets(features, places, owns, inside)
        grads = unfire(_currents(offsets, gains, shift, steps), grads, settings, surrogate)
        grads = _multiplied(_folded(grads, sources), gains)
        results: tl.tuple = ()
        for source in tl.static_range(sources):
            pull = offsets[source] * tl.load(slope + _cloud(source))
            results += (grads[source] + pull + tl.load(bias + _cloud(source)),)
        for source in tl.static_range(sources):
            tl.atomic_add(out + places[source], results[source], inside, sem="relaxed")
        given = _added(given, results)
    of_owns = _folded(unfire(_held(owns, steps), of_own_spikes, settings, surrogate), sources)
    for source in tl.static_range(sources):
        tl.atomic_add(out + homes[source], of_owns[source] - given[source], inside, sem="relaxed")
