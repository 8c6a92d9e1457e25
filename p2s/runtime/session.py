"""Running a program: points in, labels and spike counts out."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import TracebackType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from p2s.errors import BackendError, CloudError
from p2s.program.graph import is_graded
from p2s.program.program import Program
from p2s.runtime.backend import Backend, ReferenceBackend
from p2s.runtime.host import Executor, Trace

BACKENDS = ("fast", "lava", "loihi2", "reference")
_VALUES_AT_ONCE = 1 << 20
"""Clouds run in chunks whose largest layer has about this many values, so as to stay in cache."""


@dataclass(frozen=True)
class Result:
    """For B clouds: `scores` [B, classes], or [B, N, classes] from a segmenter.

    `spike_counts` has each spiking chip layer's total for each cloud. For a module compiled with
    an example, `scores` is the module's output.
    """

    scores: np.ndarray
    spike_counts: dict[str, np.ndarray]

    @property
    def labels(self) -> np.ndarray:
        """Class indices, [B] or [B, N]."""
        return self.scores.argmax(axis=-1)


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
        self.program = program
        self.threads = (threads or os.cpu_count() or 1) if backend in ("fast", "reference") else 1
        if isinstance(backend, str):
            backend = _open_backend(backend, program, options)
        self.backend = backend
        self._pool = ThreadPoolExecutor(self.threads)
        try:
            self._executor = Executor(program, self.backend)
        except BaseException:
            self.close()
            raise
        segments = [stage.segment for stage in program.chip_stages]
        self._spiking = [n.name for each in segments for n in each.nodes if not is_graded(n)]
        largest = max(
            (
                stage.segment.steps * stage.rows * node.channels // stage.segment.periods[node.name]
                for stage in program.chip_stages
                for node in stage.segment.nodes
            ),
            default=_VALUES_AT_ONCE,
        )
        self._chunk = max(1, _VALUES_AT_ONCE // largest) if program.batched else 1

    def run(self, *inputs: Any, category: ArrayLike | None = None) -> Result:
        """Run a cloud [N, 3] or a batch [B, N, 3], or the arrays of a module's example.

        A part segmenter also needs each cloud's `category`, as an index.
        """
        return self.run_prepared(*self.prepare(*inputs, category=category))

    def stream(self, clouds: Iterable[Any]) -> Iterator[Result]:
        """One result for each of `clouds`, in order."""
        for cloud in clouds:
            yield self.run(*cloud) if isinstance(cloud, tuple) else self.run(cloud)

    def trace(self, *inputs: Any, category: ArrayLike | None = None) -> Trace:
        """Every tensor and every chip node's values, for one cloud."""
        arrays = self.prepare(*inputs, category=category)
        if self.program.preprocessing:
            arrays = [array[:1] for array in arrays]
        return self.trace_prepared(*arrays)

    def trace_prepared(self, *arrays: np.ndarray) -> Trace:
        return self._executor.run(self._checked(arrays), clouds=1, trace=True)

    def prepare(self, *inputs: Any, category: ArrayLike | None = None) -> list[np.ndarray]:
        """The arrays that the program's first stage takes."""
        program = self.program
        if program.preprocessing is None:
            return [np.asarray(each) for each in inputs]
        if len(inputs) != 1:
            raise CloudError(f"{program.name} takes one array of points, and got {len(inputs)}")
        points = program.preprocessing.prepare(inputs[0])
        if len(program.inputs) == 1:
            return [points]
        categories = program.inputs[1].shape[-1]
        if category is None or not np.isin(category, np.arange(categories)).all():
            raise CloudError(f"{program.name} needs the category, from 0 to {categories - 1}")
        indices = np.broadcast_to(np.asarray(category, int), len(points))
        return [points, np.eye(categories, dtype=np.float32)[indices]]

    def run_prepared(self, *arrays: np.ndarray) -> Result:
        """Run arrays that are already as `prepare` gives them."""
        checked = self._checked(arrays)
        if self.program.preprocessing is None:
            return self._run_chunk(checked, clouds=1)
        clouds = len(checked[0])
        size = min(self._chunk, -(-clouds // self.threads))
        chunks = [[array[at : at + size] for array in checked] for at in range(0, clouds, size)]
        spread = self._pool.map if len(chunks) > 1 < self.threads else map
        results = list(spread(lambda chunk: self._run_chunk(chunk, len(chunk[0])), chunks))
        return Result(
            np.concatenate([result.scores for result in results]),
            {
                name: np.concatenate([result.spike_counts[name] for result in results])
                for name in results[0].spike_counts
            },
        )

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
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

    def _run_chunk(self, arrays: Sequence[np.ndarray], clouds: int) -> Result:
        trace = self._executor.run(arrays, clouds)
        counts = {name: trace.messages[name] for name in self._spiking if name in trace.messages}
        return Result(trace.tensors[self.program.output], counts)

    def _checked(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        program = self.program
        batch = 1 if program.preprocessing else 0  # any number of clouds may be given
        given = [array.shape[batch:] for array in arrays]
        wanted = [tensor.shape[batch:] for tensor in program.inputs]
        if given != wanted:
            raise CloudError(f"{program.name} takes input of shape {wanted}, and got {given}")
        return [
            np.ascontiguousarray(array, tensor.dtype)
            for array, tensor in zip(arrays, program.inputs, strict=True)
        ]


def _open_backend(name: str, program: Program, options: dict[str, Any]) -> Backend:
    if name == "fast":
        from p2s.runtime.fast import FastBackend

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
