"""Running a program: points in, labels and spike counts out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from types import TracebackType
from typing import Any

import numpy as np

from p2s.errors import BackendError, CloudError, P2SError
from p2s.pointcloud.cloud import Cloud
from p2s.pointcloud.preprocess import as_batch
from p2s.program.program import Program
from p2s.program.rasters import as_rasters, with_steps
from p2s.runtime.backend import Backend, ReferenceBackend
from p2s.runtime.fast import FastBackend
from p2s.runtime.host import Executor, Outcome, Trace
from p2s.runtime.scenes import category_input, segment
from p2s.runtime.streaming import ready_batches
from p2s.runtime.workers import Workers, usable_cores

BACKENDS = ("fast", "lava", "loihi2", "reference")
_VALUES_AT_ONCE = 1 << 20
"""Clouds run in chunks whose largest layer has about this many values, so as to stay in cache."""
_LENGTHS_KEPT = 16
"""A program that takes rasters stays ready for this many different lengths."""

Category = str | int | Sequence[str | int] | np.ndarray | None
"""What a part segmenter's clouds are, by name or index: one for all, or one for each."""


@dataclass(frozen=True)
class Result:
    """For B clouds: `scores` [B, classes], or [B, N, classes] from a segmenter.

    `spike_counts` has each spiking chip layer's total for each cloud. For a module compiled with
    an example, `scores` is the module's output.
    """

    scores: np.ndarray
    spike_counts: dict[str, np.ndarray]
    chosen: np.ndarray | None = None
    """The labels, where they are not simply the highest scores."""

    @property
    def labels(self) -> np.ndarray:
        """Class indices, [B] or [B, N]. A point that is not finite has −1."""
        return self.scores.argmax(axis=-1) if self.chosen is None else self.chosen


class Session:
    """A program on a back end, ready for any number of clouds. Close it, or use `with`.

    `threads` defaults to all cores. Other keywords go to the back end: `lanes` for
    Lava's simulator, `board` for Loihi 2.
    """

    def __init__(
        self,
        program: Program,
        backend: str | Backend = "fast",
        threads: int | None = None,
        **options: Any,
    ) -> None:
        if threads is not None and threads < 1:
            raise BackendError(f"threads is {threads}; use at least 1")
        if isinstance(backend, str):
            backend = _open_backend(backend, program, options)
        self.program, self.backend = program, backend
        self._local = isinstance(backend, FastBackend | ReferenceBackend)
        self.threads = (threads or usable_cores()) if self._local else 1
        self._workers, self._closed = Workers(self.threads), False
        self._chunk = _clouds_at_once(program)
        try:
            self._executor = Executor(program, backend, self._workers)
            self._retimed = lru_cache(_LENGTHS_KEPT)(
                lambda steps: Executor(with_steps(program, steps), backend, self._workers)
            )
        except BaseException:
            self.close()
            raise

    def run(self, *inputs: Any, category: Category = None) -> Result:
        """Run a cloud [N, 3] or a batch [B, N, 3], or the arrays of a module's example.

        A segmenter labels each of the given points, however many they are.
        """
        if self.program.preprocessing is None:
            return self.run_prepared(*self.prepare(*inputs, category=category))
        self._check_open()
        points = self._points(inputs)
        clouds = [points] if isinstance(points, Cloud) else as_batch(points)
        if self.program.task != "segment":
            if len(clouds) == 1 or category is not None:
                return self.run_prepared(*self.prepare(points, category=category))
            return self._in_chunks(
                self._executor, len(clouds), lambda part: self._checked(self.prepare(clouds[part]))
            )
        pairs = list(zip(clouds, _for_each(category, len(clouds)), strict=True))
        done = self._workers.map(lambda pair: segment(self, *pair), pairs)
        labels, scores, spikes = zip(*done, strict=True)
        counts = {name: np.array([each[name] for each in spikes]) for name in spikes[0]}
        return Result(np.stack(scores), counts, np.stack(labels))

    def stream(self, clouds: Iterable[Any], category: Category = None) -> Iterator[Result]:
        """What `run` gives for each of `clouds`, in order. An item may be a tuple of inputs.

        The next clouds are drawn while the last ones run, and none waits for a later one.
        """
        items = (each if isinstance(each, tuple) else (each,) for each in clouds)
        if self.program.task == "classify":
            return self.stream_prepared(self.prepare(*item, category=category) for item in items)
        copies = (
            [e if isinstance(e, Cloud) else np.array(e, subok=True) for e in item] for item in items
        )
        return self._stream(
            copies, lambda batch: [self.run(*each, category=category) for each in batch], 1
        )

    def stream_prepared(self, items: Iterable[Sequence[np.ndarray]]) -> Iterator[Result]:
        """What `run_prepared` gives for each of `items`, whose arrays must be left as they are."""
        together = self._local and self.program.preprocessing is not None
        most = 2 * self.threads * self._chunk if together else 1
        return self._stream(map(self._checked, items), self._run_together, most)

    def trace(self, *inputs: Any, category: Category = None) -> Trace:
        """Every tensor and every chip node's values, for one cloud."""
        arrays = self.prepare(*inputs, category=category)
        if self.program.preprocessing:
            arrays = [array[:1] for array in arrays]
        return self.trace_prepared(*arrays)

    def trace_prepared(self, *arrays: np.ndarray) -> Trace:
        checked = self._checked(arrays)
        return self._executor_for(checked).run_plainly(checked, clouds=1, trace=True)

    def prepare(self, *inputs: Any, category: Category = None) -> list[np.ndarray]:
        """The arrays that the program's first stage takes."""
        program = self.program
        parts = program.classes if program.task == "segment" else ()
        if program.preprocessing is None:
            arrays, count = [np.asarray(each) for each in inputs], 1
        else:
            arrays = [program.preprocessing.prepare(self._points(inputs))]
            count = len(arrays[0])
        if category is None and not parts:
            return arrays
        one_hots = (category_input(parts, each)[0] for each in _for_each(category, count))
        return arrays + [np.concatenate(rows) for rows in zip(*one_hots, strict=True)]

    def run_prepared(self, *arrays: np.ndarray) -> Result:
        """Run arrays that are already as `prepare` gives them."""
        checked = self._checked(arrays)
        executor, program = self._executor_for(checked), self.program
        clouds = len(checked[0]) if program.preprocessing or program.takes_rasters else 1
        if clouds == 1:
            return _result(executor.run(checked, 1))
        return self._in_chunks(executor, clouds, lambda part: [each[part] for each in checked])

    def close(self) -> None:
        self._closed = True
        self._workers.close()
        self.backend.close()

    def __enter__(self) -> "Session":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    @staticmethod
    def _stream(
        items: Iterable[Any], run: Callable[[list[Any]], Iterable[Result]], most: int
    ) -> Iterator[Result]:
        with closing(ready_batches(items, most)) as batches:
            for batch in batches:
                yield from run(batch)

    def _in_chunks(
        self, executor: Executor, clouds: int, arrays: Callable[[slice], Sequence[np.ndarray]]
    ) -> Result:
        """Share the clouds out evenly. Each thread gets the `arrays` of its own chunks."""
        chunks = min(-(-clouds // (self._chunk * self.threads)) * self.threads, clouds)
        parts = [slice(n * clouds // chunks, (n + 1) * clouds // chunks) for n in range(chunks)]

        def run(part: slice) -> Outcome:
            given = arrays(part)
            return executor.run(given, len(given[0]))  # a scene is prepared as several tiles

        return _result(Outcome.joined(self._workers.map(run, parts)))

    def _run_together(self, items: list[list[np.ndarray]]) -> Iterable[Result]:
        one_by_one = (self.run_prepared(*item) for item in items)
        if len(items) == 1:
            return one_by_one
        try:
            whole = self.run_prepared(*map(np.concatenate, zip(*items, strict=True)))
        except P2SError:
            return one_by_one  # so that the clouds before the faulty one get their results
        ends = np.cumsum([len(item[0]) for item in items]).tolist()
        return [
            Result(whole.scores[part], {k: each[part] for k, each in whole.spike_counts.items()})
            for part in map(slice, [0, *ends], ends)
        ]

    def _points(self, inputs: Sequence[Any]) -> Any:
        if len(inputs) != 1:
            name = self.program.name
            raise CloudError(f"{name} takes one array of points, and got {len(inputs)}")
        return inputs[0]

    def _executor_for(self, arrays: Sequence[np.ndarray]) -> Executor:
        if self.program.takes_rasters and arrays[0].shape[-1] != self.program.inputs[0].shape[-1]:
            return self._retimed(arrays[0].shape[-1])
        return self._executor

    def _check_open(self) -> None:
        if self._closed:
            raise BackendError(f"this session of {self.program.name} is closed; open a new one")

    def _checked(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        self._check_open()
        program = self.program
        batch = 1 if program.preprocessing else 0  # any number of clouds may be given
        given = [array.shape[batch:] for array in arrays]
        wanted = [tensor.shape[batch:] for tensor in program.inputs]
        if program.takes_rasters:
            arrays = [as_rasters(program, arrays)]
        elif given != wanted:
            raise CloudError(f"{program.name} takes input of shape {wanted}, and got {given}")
        if batch and (len(sizes := {len(array) for array in arrays}) > 1 or 0 in sizes):
            raise CloudError(
                f"{program.name} got inputs for {sorted(sizes)} clouds; give one count"
            )
        if kinds := {array.dtype.name for array in arrays if array.dtype.kind not in "fiub"}:
            raise CloudError(f"{program.name} takes real numbers, and got {min(kinds)}")
        return [
            np.ascontiguousarray(array, tensor.dtype)
            for array, tensor in zip(arrays, program.inputs, strict=True)
        ]


def _result(outcome: Outcome) -> Result:
    return Result(outcome.output, dict(zip(outcome.layers, outcome.spikes, strict=True)))


def _for_each(category: Category, clouds: int) -> list[Any]:
    categories = np.asarray(category, object)
    if categories.shape not in ((), (clouds,)):
        raise CloudError(f"got {categories.size} categories for {clouds} clouds; give one, or all")
    return np.broadcast_to(categories, clouds).tolist()


def _clouds_at_once(program: Program) -> int:
    largest = max((max(stage.node_sizes) for stage in program.chip_stages), default=_VALUES_AT_ONCE)
    # Threads queue for the interpreter at each stage, and many stages outweigh the cache.
    budget = _VALUES_AT_ONCE * max(1, len(program.chip_stages) // 2)
    return max(1, budget // largest) if program.batched else 1


def _open_backend(name: str, program: Program, options: dict[str, Any]) -> Backend:
    if name == "fast":
        return FastBackend(**options)
    if name == "lava":
        from p2s.runtime.lava import LavaBackend

        return LavaBackend(**options)
    if name == "loihi2":
        from p2s.runtime.lava import Loihi2Backend

        return Loihi2Backend(program, **options)
    if name == "reference":
        return ReferenceBackend(**options)
    raise BackendError(f"no back end {name}; use one of {', '.join(BACKENDS)}")
