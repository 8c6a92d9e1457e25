"""Scoring a model in float, or a program in the chip's integers, on a data set's test split."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from p2s.errors import DataError, ProgramError
from p2s.pointcloud.parts import parts_by_category
from p2s.pointcloud.preprocess import Preprocessing
from p2s.runtime.scenes import label_points
from p2s.runtime.streaming import ready_batches
from p2s.training.datasets import IGNORED, Dataset, Sample, spread
from p2s.training.datasets.dataset import point_labels
from p2s.training.metrics import Tally

if TYPE_CHECKING:
    from p2s.models.checkpoint import Model
    from p2s.runtime.session import Session
    from p2s.training.processes import Group

BATCH = 64
CPU_MODEL_BATCH = 8  # SpikeNet holds a third of a gigabyte for each cloud


@dataclass(frozen=True)
class Scorer:
    """A model or a program. `run` maps prepared clouds, and any categories, to their scores."""

    name: str
    task: str
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    run: Callable[..., np.ndarray]

    @classmethod
    def of_session(cls, session: "Session") -> "Scorer":
        program = session.program
        if program.preprocessing is None:
            raise ProgramError(f"{program.name} takes tensors, so it cannot be scored on clouds")

        def run(*arrays: np.ndarray) -> np.ndarray:
            return session.run_prepared(*arrays).scores

        return cls(program.name, program.task, program.classes, program.preprocessing, run)

    @classmethod
    def of_model(cls, model: "Model", device: Any = "cpu") -> "Scorer":
        import torch

        network = model.network.to(device).eval()
        size = CPU_MODEL_BATCH if torch.device(device).type == "cpu" else BATCH

        @torch.no_grad()
        def run(*arrays: np.ndarray) -> np.ndarray:
            inputs = (torch.from_numpy(array).to(device).split(size) for array in arrays)
            return torch.cat([network(*part) for part in zip(*inputs, strict=True)]).cpu().numpy()

        return cls(model.name, network.task, model.classes, model.preprocessing, run)

    @property
    def kind(self) -> str:
        if self.task == "classify":
            return "objects"
        return "scenes" if self.preprocessing.voxel else "parts"


def evaluate(
    scorer: Scorer,
    dataset: Dataset,
    limit: int | None = None,
    group: "Group | None" = None,
    advance: Callable[[float], None] = lambda share: None,
) -> dict[str, Any]:
    """The metrics on `dataset.test`. Segmenters are scored on every original point.

    Classes are matched by name, and those that the scorer does not have are left out and listed.
    The processes of a `group` share the samples, and all return the whole result.
    """
    if scorer.kind != dataset.kind:
        raise DataError(
            f"{scorer.name} is for {scorer.kind}, and {dataset.name} holds {dataset.kind}"
        )
    numbers = match_classes(dataset.classes, scorer.classes)
    usable, unknown = _usable(dataset, numbers)
    samples = spread(usable, limit)
    own = samples[group.rank :: group.size] if group else samples
    count = _count_objects if dataset.kind == "objects" else _count_points
    if own and dataset.kind == "objects":  # load the kernels before the clock starts
        list(count(scorer, dataset, own[:1], numbers, Tally(scorer.classes)))
    tally, started = Tally(scorer.classes), time.perf_counter()
    for done in count(scorer, dataset, own, numbers, tally):
        advance(done / len(own))
    share = tally, time.perf_counter() - started
    total, seconds = Tally(scorer.classes), 0.0
    for part, spent in group.gather(share) if group else [share]:
        total += part
        seconds = max(seconds, spent)
    if not total.confusion.any():
        raise DataError(f"no point in {dataset.name} has one of {scorer.name}'s classes")
    record = {"model": scorer.name, "dataset": dataset.name, "split": dataset.test_name}
    by_class: dict[str, Any] = {"class_accuracy": total.accuracies()}
    if total.per_point:
        by_class |= {"class_iou": total.ious(), "points": int(total.confusion.sum())}
    return {
        **record,
        "held_out": dataset.held_out,
        "samples": len(samples),
        **total.summary(),
        "clouds_per_second": len(samples) / seconds,
        **by_class,
        "skipped_samples": len(dataset.test) - len(usable),
        "unknown_classes": unknown,
    }


def match_classes(names: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """The index in `classes` of each name, or IGNORED. `Night Stand` matches `night_stand`."""

    def plain(name: str) -> str:
        return re.sub(r"[\s_-]", "", name.casefold())

    loose = {plain(name): index for index, name in enumerate(classes)}
    exact = {name: index for index, name in enumerate(classes)}
    return np.array([exact.get(name, loose.get(plain(name), IGNORED)) for name in names])


def _usable(dataset: Dataset, numbers: np.ndarray) -> tuple[list[Sample], list[str]]:
    """The samples that can be scored, and the classes that cannot."""
    if not dataset.test:
        raise DataError(f"{dataset.name} has no samples in its {dataset.test_name} split here")
    unknown = [name for name, number in zip(dataset.classes, numbers, strict=True) if number < 0]
    usable = list(dataset.test)
    if dataset.kind == "objects":
        usable = [sample for sample in usable if numbers[sample.label] >= 0]
    elif dataset.kind == "parts":
        known = [
            (numbers[parts] >= 0).all() for parts in parts_by_category(dataset.classes).values()
        ]
        usable = [sample for sample in usable if known[sample.label]]
    if not usable or len(unknown) == len(numbers):
        raise DataError(
            f"the model has none of the classes in {dataset.name}'s test samples, such as "
            f"{', '.join(unknown[:5])}; classes are matched by name"
        )
    return usable, unknown


def _count_objects(
    scorer: Scorer, dataset: Dataset, samples: list[Sample], numbers: np.ndarray, tally: Tally
) -> Iterator[int]:
    """Fill `tally`, and yield the size of each batch as it is done."""

    def prepared() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for start in range(0, len(samples), BATCH):
            batch, clouds = samples[start : start + BATCH], []
            for sample in batch:
                cloud = sample.load()
                with sample.blamed():
                    clouds.append(scorer.preprocessing.prepare(cloud))
            yield np.concatenate(clouds), numbers[[sample.label for sample in batch]]

    with closing(ready_batches(prepared(), 1)) as batches:
        for ((clouds, truth),) in batches:
            tally.add(truth, scorer.run(clouds))
            yield len(truth)


def _count_points(
    scorer: Scorer, dataset: Dataset, samples: list[Sample], numbers: np.ndarray, tally: Tally
) -> Iterator[int]:
    numbers = np.append(numbers, IGNORED)  # which the label IGNORED, -1, then finds
    own_categories = list(parts_by_category(scorer.classes))
    with closing(ready_batches(((each, each.load()) for each in samples), 1)) as batches:
        for ((sample, cloud),) in batches:
            category = dataset.categories[sample.label] if dataset.categories else None
            with sample.blamed():
                labels, scores = label_points(
                    scorer.run,
                    cloud,
                    scorer.preprocessing,
                    scorer.classes,
                    category,
                    scores=bool(category),
                )
            truth = numbers[point_labels(cloud)][None]
            if category:
                tally.add(truth, scores[None], np.array([own_categories.index(category)]))
            else:
                tally.add_labels(truth, labels[None])
            yield 1
