"""Where on a shape a layer fires: figure 6 of P2SResLNet's paper, for every bundled network."""

from functools import singledispatch
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from p2s.errors import ModelError, OutputError
from p2s.files import PathLike
from p2s.models.analysis.watching import watch
from p2s.models.checkpoint import Model
from p2s.models.geometry import farthest_points, gather, nearest
from p2s.models.network import Network
from p2s.models.neurons import LIF
from p2s.models.p2sreslnet import P2SResLNet
from p2s.models.p2sreslnet.pyramid import build_pyramid
from p2s.models.spikenet import SpikeNet, SpikeNetSegmenter
from p2s.models.streamnet import StreamNet
from p2s.pointcloud.cloud import Cloud
from p2s.pointcloud.write import write_labels

SILENT, BUSIEST = np.array([0.1, 0.3, 1.0]), np.array([1.0, 0.1, 0.1])


def spikes_by_point(
    model: Model,
    cloud: Cloud | ArrayLike,
    layer: str,
    channel: int | None = None,
    category: str | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The points [N, 3] that the network sees, and the spikes [N] of `layer` nearest to each.

    The spikes are one `channel`'s, or else those of all. Of a scene, the first tile is taken.
    """
    if not isinstance(dict(model.network.named_modules()).get(layer), LIF):
        raise ModelError(f"{model.name} has no neurons named {layer!r}; `p2s analyse` lists them")
    prepared, seen = model.preprocessing.prepare(cloud)[0], []

    def keep(name: str, module: nn.Module, arguments: tuple[Any, ...], result: Any) -> None:
        if name == layer:
            seen.append(result if model.network.ragged else result[:, 0])

    watch(model, prepared, category, keep)
    spikes, points = seen[0], torch.from_numpy(prepared[None, :, :3])
    known = _sites(model.network, points)
    owner = max((name for name in known if f"{layer}.".startswith(f"{name}.")), key=len, default="")
    if not owner or spikes.ndim < 3 or spikes.shape[1] != len(known[owner]):
        raise ModelError(f"the neurons of {layer} belong to no points; choose another layer")
    if channel is not None:
        if not 0 <= channel < spikes.shape[-1]:
            raise ModelError(f"{layer} has channels 0 to {spikes.shape[-1] - 1}, and no {channel}")
        spikes = spikes[..., channel : channel + 1]
    counts = spikes.sum(dim=0).flatten(1).sum(dim=1).long()
    return points[0].numpy(), counts[nearest(known[owner][None], points, 1).flatten()].numpy()


def write_coloured(path: PathLike, points: np.ndarray, spikes: np.ndarray) -> None:
    """A PLY file, from blue for the fewest `spikes` to red for the most, which are its labels."""
    if Path(path).suffix.lower() != ".ply":
        raise OutputError(f"cannot write coloured points to {path}; use .ply")
    fewest, most = spikes.min(), spikes.max()
    share = (spikes - fewest) / (most - fewest) if most > fewest else np.sign(spikes)
    colours = SILENT + share[:, None] * (BUSIEST - SILENT)
    write_labels(path, Cloud(points.astype(np.float64), {"colour": colours}), spikes, classes=())


@singledispatch
def _sites(network: Network, points: Tensor) -> dict[str, Tensor]:
    """For modules by name, the places [M, 3] that their rows stand for, given points [1, N, 3]."""
    return {}


@_sites.register
def _(network: StreamNet, points: Tensor) -> dict[str, Tensor]:
    centres = gather(points, farthest_points(points, network.config.patches))[0]
    return {name: centres for name, _ in network.named_children()}


@_sites.register(SpikeNet)
@_sites.register(SpikeNetSegmenter)
def _(network: Network, points: Tensor) -> dict[str, Tensor]:
    levels = [points]
    for count in network.config.stage_points:
        levels.append(gather(levels[-1], farthest_points(levels[-1], count)))
    groups = {
        "encoder.stages": levels[1:],
        "decoder": levels[-2::-1],
        "context.levels": levels[::-1],
    }
    return {
        f"{group}.{index}": level[0]
        for group, members in groups.items()
        for index, level in enumerate(members)
    }


@_sites.register
def _(network: P2SResLNet, points: Tensor) -> dict[str, Tensor]:
    around = build_pyramid(points, network.config).around
    sites = {"stem": around[0, False].points}
    for index, place in enumerate(network.config.layout):
        sites[f"blocks.{index}"] = sites["head"] = around[place].queries
        sites[f"blocks.{index}.narrow_neuron"] = around[place].points
    return sites
