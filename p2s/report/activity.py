"""Where in a cloud the chip's neurons fire."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from p2s.program.graph import Fire
from p2s.program.program import KernelStage, Program


class ColouredCloud(NamedTuple):
    """A cloud's `points`, and the firing rate at each of the `sites` that the chip's rows cover."""

    name: str
    points: np.ndarray
    sites: np.ndarray
    rates: np.ndarray


def colour_cloud(
    program: Program,
    name: str,
    tensors: Mapping[str, np.ndarray],
    values: Mapping[str, Mapping[str, np.ndarray]],
) -> ColouredCloud | None:
    """By the first segment whose rows have a place in the cloud, if there is one."""
    if program.preprocessing is None:
        return None
    points = tensors[program.inputs[0].name][0, :, :3]
    positions = {len(sites): sites for sites in _row_positions(program, tensors)}
    for segment in (stage.segment for stage in program.chip_stages):
        layers = [node for node in segment.nodes if isinstance(node, Fire)]
        spikes = [
            values[segment.name][node.name].sum(axis=(0, 2)).repeat(segment.periods[node.name])
            for node in layers
        ]
        if layers and (rows := positions.get(len(spikes[0]))) is not None:
            rates = sum(spikes) / (segment.steps * sum(node.channels for node in layers))
            sites, site = np.unique(rows, axis=0, return_inverse=True)
            means = np.bincount(site.ravel(), rates) / np.bincount(site.ravel())
            return ColouredCloud(name, points, sites, means)
    return None


def _row_positions(program: Program, tensors: Mapping[str, np.ndarray]) -> Iterator[np.ndarray]:
    """Lists of points that a segment's rows may follow. Of two as long, the later is likelier."""
    yield tensors[program.inputs[0].name][0, :, :3]
    for stage in reversed(program.stages):
        if not isinstance(stage, KernelStage):
            continue
        given, found = tensors[stage.inputs[0]], tensors[stage.outputs[0]]
        if stage.kernel in ("nearest", "farthest_points"):
            yield given[0, found.ravel(), :3]
        elif stage.kernel == "grid_subsample":
            yield found[:, :3]
