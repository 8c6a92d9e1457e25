"""Running a program over files: one outcome a cloud, in order, with reading ahead of the rest."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from p2s.errors import CloudError, RangeError
from p2s.files import PathLike
from p2s.pointcloud.cloud import Cloud
from p2s.pointcloud.formats.arrays import read_arrays
from p2s.pointcloud.read import Clouds, blaming, read_clouds, seekable, source_name
from p2s.runtime.fast import FastBackend
from p2s.runtime.scenes import segment
from p2s.runtime.session import Session
from p2s.runtime.streaming import ready_batches

BATCH = 32


@dataclass(frozen=True, eq=False)
class Outcome:
    """What became of a file, or of the cloud at `index` in a file that holds several.

    `values` is a classifier's scores, a segmenter's label for each point of `cloud`, or a tensor
    program's output. `cloud` is on the file's own axes, of which `up` is the vertical one. With an
    `error`, there are neither.
    """

    path: PathLike
    index: int | None = None
    error: str | None = None
    points_read: int = 0
    points_dropped: int = 0
    triangles: int = 0
    values: np.ndarray = field(default_factory=partial(np.empty, 0))
    spikes: int = 0
    cloud: Cloud | None = None
    up: str = "z"

    @property
    def name(self) -> str:
        return source_name(self.path) + ("" if self.index is None else f"[{self.index}]")


def run_files(
    session: Session,
    paths: Iterable[PathLike],
    *,
    up: str | None = None,
    format: str | None = None,
    category: str | None = None,
) -> Generator[Outcome, None, None]:
    """A file that cannot be used gives an outcome with its error, and the others go on."""
    task = session.program.task
    if task == "tensor":
        return (_attempt(Outcome(path), partial(_run_tensors, session)) for path in paths)
    clouds = _read(paths, up, format)
    return _segment(session, clouds, category) if task == "segment" else _classify(session, clouds)


def _read(paths: Iterable[PathLike], up: str | None, format: str | None) -> Iterator[Outcome]:
    for path in paths:
        try:
            clouds = read_clouds(path, up, format)
        except CloudError as error:
            yield Outcome(path, error=str(error))
            continue
        for index in range(len(clouds)):
            blank = Outcome(path, index if len(clouds) > 1 else None)
            yield _attempt(blank, partial(_with_cloud, clouds))


def _with_cloud(clouds: Clouds, outcome: Outcome) -> Outcome:
    cloud = clouds.unturned(outcome.index or 0)
    return replace(
        outcome,
        cloud=cloud,
        up=clouds.up,
        points_read=len(cloud),
        points_dropped=cloud.dropped,
        triangles=0 if cloud.faces is None else len(cloud.faces),
    )


def _attempt(outcome: Outcome, step: Callable[[Outcome], Outcome]) -> Outcome:
    """Take a step with one cloud. A failed back end is not that cloud's fault, and ends the run."""
    try:
        return outcome if outcome.error else step(outcome)
    except (CloudError, RangeError) as error:
        message = str(error).removeprefix(f"{outcome.name}: ")
        return Outcome(outcome.path, outcome.index, f"{outcome.name}: {message}")


def _classify(session: Session, clouds: Iterator[Outcome]) -> Generator[Outcome, None, None]:
    def prepare(outcome: Outcome) -> Outcome:
        assert outcome.cloud is not None
        (prepared,) = session.prepare(outcome.cloud.upright(outcome.up))
        return replace(outcome, values=prepared, cloud=None)

    def run(batch: list[Outcome]) -> list[Outcome]:
        result = session.run_prepared(np.concatenate([each.values for each in batch]))
        spikes = sum(result.spike_counts.values(), np.zeros(len(batch), int))
        return [
            replace(each, values=scores, spikes=int(count))
            for each, scores, count in zip(batch, _finite(result.scores), spikes, strict=True)
        ]

    size = BATCH if isinstance(session.backend, FastBackend) else 1  # Lava takes seconds a cloud
    prepared = (_attempt(outcome, prepare) for outcome in clouds)
    with closing(ready_batches(prepared, size)) as batches:
        for batch in batches:
            good = [each for each in batch if not each.error]
            try:
                done = iter(run(good) if good else [])
            except RangeError:  # find the cloud that overflows, and spare its neighbours
                done = (_attempt(each, lambda alone: run([alone])[0]) for each in good)
            for each in batch:
                yield each if each.error else next(done)


def _segment(
    session: Session, clouds: Iterator[Outcome], category: str | None
) -> Generator[Outcome, None, None]:
    def label(outcome: Outcome) -> Outcome:
        assert outcome.cloud is not None
        upright = replace(outcome.cloud.upright(outcome.up), kept=None)
        labels, _, spikes = segment(session, upright, category, scores=False)
        return replace(outcome, values=labels, spikes=sum(spikes.values()))

    with closing(ready_batches(clouds, 1)) as batches:
        for (outcome,) in batches:
            yield _attempt(outcome, label)


def _run_tensors(session: Session, outcome: Outcome) -> Outcome:
    """An .npy file is the one input, and an .npz file holds each input in turn."""
    with blaming(outcome.name), seekable(outcome.path) as file:
        arrays = read_arrays(file)
    for number, (array, tensor) in enumerate(zip(arrays, session.program.inputs, strict=False)):
        if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            raise CloudError("its values must be finite, real numbers")
        if (1, *array.shape) == tensor.shape:
            arrays[number] = array[None]
    result = session.run(*arrays)
    spikes = sum(int(counts.sum()) for counts in result.spike_counts.values())
    return replace(outcome, values=_finite(result.scores), spikes=spikes)


def _finite(scores: np.ndarray) -> np.ndarray:
    if not np.isfinite(scores).all():
        raise RangeError("the program's output is not finite; check the scale of the input")
    return scores
