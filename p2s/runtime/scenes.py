"""A label for every point: tile the cloud, stream the tiles through a program, and merge."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from p2s.errors import CloudError, ProgramError
from p2s.pointcloud.cloud import Cloud
from p2s.pointcloud.parts import parts_by_category
from p2s.pointcloud.preprocess import Preprocessing
from p2s.pointcloud.tiling import tile
from p2s.program.program import Program
from p2s.runtime.streaming import ready_batches

BATCH_POINTS = 8192


class Runner(Protocol):
    program: Program

    def run_prepared(self, *arrays: np.ndarray) -> Any: ...


class Segmentation(NamedTuple):
    """`labels` [N] and `scores` [N, classes] for each source row, and the spikes of all tiles."""

    labels: np.ndarray
    scores: np.ndarray
    spike_counts: dict[str, int]


def segment(
    session: Runner,
    source: Cloud | ArrayLike,
    category: str | int | None = None,
    *,
    scores: bool = True,
) -> Segmentation:
    """Segment one cloud. A row that is not finite gets the label -1, and scores of NaN.

    Without `scores`, none are kept: for a large scene they take more memory than all the rest.
    """
    program = session.program
    spikes: dict[str, int] = {}
    if program.preprocessing is None:
        raise ProgramError(f"{program.name} takes tensors, and does not label points")

    def run(*arrays: np.ndarray) -> np.ndarray:
        result = session.run_prepared(*arrays)
        for layer, counts in result.spike_counts.items():
            spikes[layer] = spikes.get(layer, 0) + int(counts.sum())
        return result.scores

    cloud = program.preprocessing.cloud(source)
    labels, values = label_points(
        run, cloud, program.preprocessing, program.classes, category, scores=scores
    )
    return Segmentation(
        cloud.per_source_row(labels, -1), cloud.per_source_row(values, np.nan), spikes
    )


def label_points(
    run: Callable[..., np.ndarray],
    cloud: Cloud,
    preprocessing: Preprocessing,
    classes: Sequence[str],
    category: str | int | None = None,
    *,
    scores: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """Labels [N] and scores [N, classes], or [N, 0], where `run` maps a batch to its scores.

    A part segmenter is told the shape's `category`, and chooses among that category's parts.
    """
    one_hot, allowed = category_input(classes, category)
    tiling = tile(cloud, preprocessing)
    labels = np.empty(tiling.sites, np.int64)
    kept = np.empty((tiling.sites, len(classes) if scores else 0), np.float32)
    size = max(1, BATCH_POINTS // preprocessing.points)
    with closing(ready_batches(tiling.tiles, size)) as batches:
        for batch in batches:
            extra = [row.repeat(len(batch), axis=0) for row in one_hot]
            found = run(np.stack([each.values for each in batch]), *extra)
            for each, values in zip(batch, found, strict=True):
                sites, owned = each.sites[: each.owned], values[: each.owned]
                labels[sites] = allowed[owned[:, allowed].argmax(axis=1)]
                kept[sites] = owned[:, : kept.shape[1]]
    return labels[tiling.site_of], kept[tiling.site_of]


def category_input(
    classes: Sequence[str], category: str | int | None
) -> tuple[list[np.ndarray], np.ndarray]:
    """The further input [1, categories] that a segmenter takes, if any, and its possible labels."""
    parts = parts_by_category(classes)
    names = list(parts)
    if not names:
        if category is not None:
            raise CloudError(f"the category {category!r} was given, and this model takes none")
        return [], np.arange(len(classes))
    if isinstance(category, int | np.integer) and 0 <= category < len(names):
        category = names[category]
    if category not in names:
        given = "none was given" if category is None else f"{category!r} is not one"
        raise CloudError(
            f"a part segmenter needs the shape's category, and {given}; "
            f"use one of {', '.join(names)}"
        )
    one_hot = np.array([[name == category for name in names]], np.float32)
    return [one_hot], np.array(parts[str(category)])
