"""Accuracy and intersection over union, as the point-cloud literature defines them."""

from collections.abc import Sequence

import numpy as np

from p2s.pointcloud.parts import parts_by_category


class Tally:
    """Counts predictions, a batch at a time. Negative true labels are ignored.

    Tallies of different samples add up with `+=`, so processes can share the work.
    """

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = tuple(classes)
        self.parts = list(parts_by_category(classes).values())
        self.confusion = np.zeros((len(classes), len(classes)), np.int64)  # [true, predicted]
        self.shapes = np.zeros(len(self.parts), np.int64)
        self.shape_ious = np.zeros((len(self.parts), 2))
        self.per_point = False

    def __iadd__(self, other: "Tally") -> "Tally":
        self.confusion += other.confusion
        self.shapes += other.shapes
        self.shape_ious += other.shape_ious
        self.per_point |= other.per_point
        return self

    def add(
        self, truth: np.ndarray, scores: np.ndarray, categories: np.ndarray | None = None
    ) -> None:
        """Count `scores` [B, classes] or [B, N, classes], with `categories` [B] for parts."""
        if categories is None:
            self.add_labels(truth, scores.argmax(axis=-1))
            return
        for labels, values, category in zip(truth, scores, categories, strict=True):
            self._add_shape(labels[labels >= 0], values[labels >= 0], int(category))

    def add_labels(self, truth: np.ndarray, predicted: np.ndarray) -> None:
        """Count class indices [B], or [B, N] for points."""
        self.per_point |= truth.ndim > 1
        known, size = truth >= 0, len(self.classes)
        pairs = truth[known].astype(np.int64) * size + predicted[known]
        self.confusion += np.bincount(pairs, minlength=size * size).reshape(size, size)

    def _add_shape(self, truth: np.ndarray, scores: np.ndarray, category: int) -> None:
        parts = np.array(self.parts[category])
        within = parts[scores[:, parts].argmax(axis=1)]
        self.add_labels(truth[None], within[None])
        self.shapes[category] += 1
        self.shape_ious[category] += (
            _mean_iou(truth, within, parts),
            _mean_iou(truth, scores.argmax(axis=1), np.unique(truth)),
        )

    def summary(self) -> dict[str, float]:
        """Every metric that applies, as a fraction.

        `instance_miou` and `category_miou` choose among the category's own parts, and a part that
        is neither present nor predicted counts 1. Their `_all_parts` twins are PointMLP's: they
        choose among all parts, and average over those present.
        """
        metrics = {
            "overall_accuracy": float(self.confusion.trace() / max(self.confusion.sum(), 1)),
            "mean_class_accuracy": _mean(self.accuracies()),
        }
        if (seen := self.shapes > 0).any():
            for suffix, sums in zip(("", "_all_parts"), self.shape_ious.T, strict=True):
                metrics[f"instance_miou{suffix}"] = float(sums.sum() / self.shapes.sum())
                metrics[f"category_miou{suffix}"] = float((sums[seen] / self.shapes[seen]).mean())
        elif self.per_point:
            metrics["miou"] = _mean(self.ious())
        return metrics

    def headline(self) -> tuple[str, float]:
        """The name and value of the metric by which this task's models are ranked."""
        metrics = self.summary()
        name = next(n for n in ("instance_miou", "miou", "overall_accuracy") if n in metrics)
        return name, metrics[name]

    def accuracies(self) -> dict[str, float]:
        """The recall of each class that occurs."""
        return self._hits_over(self.confusion.sum(axis=1))

    def ious(self) -> dict[str, float]:
        """TP / (TP + FP + FN) of each class that occurs or is predicted."""
        counts = self.confusion
        return self._hits_over(counts.sum(axis=0) + counts.sum(axis=1) - counts.diagonal())

    def _hits_over(self, totals: np.ndarray) -> dict[str, float]:
        rows = zip(self.classes, self.confusion.diagonal(), totals, strict=True)
        return {name: float(hits / total) for name, hits, total in rows if total}


def _mean(values: dict[str, float]) -> float:
    return sum(values.values()) / max(len(values), 1)


def _mean_iou(truth: np.ndarray, predicted: np.ndarray, parts: np.ndarray) -> float:
    actual, claimed = truth == parts[:, None], predicted == parts[:, None]
    both, either = (actual & claimed).sum(axis=1), (actual | claimed).sum(axis=1)
    return float(np.where(either > 0, both / np.maximum(either, 1), 1).mean())
