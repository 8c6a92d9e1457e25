"""Running the float graph on samples, to learn each tensor's shape and range."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from p2s.compiler.float_graph import FloatGraph, Operator, float_stage, kernel_stage
from p2s.errors import CompileError, P2SError
from p2s.program.kernels import MACS
from p2s.runtime.host import HostCall, open_host_stage

VARYING = 1_000_003
"""A size that varies between runs is recorded times this prime, which then survives any reshape."""


def varies(size: int) -> bool:
    return size % VARYING == 0


def open_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """`shape` as a reshape takes it, with -1 for a size that varies."""
    return tuple(-1 if varies(size) else size for size in shape)


def typical(size: int) -> int:
    return size // VARYING if varies(size) else size


@dataclass(frozen=True)
class Observed:
    """A tensor's `shape` on the first sample, and its largest magnitude on any.

    `macs` counts the multiply-adds that made it.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    peak: float
    macs: int = 0


class Interpreter:
    """Runs the graph one operator at a time, so that every tensor can be seen."""

    def __init__(self, graph: FloatGraph) -> None:
        self.graph = graph
        self._calls: dict[Operator, HostCall] = {}

    def tensors(self, sample: Sequence[np.ndarray]) -> Iterator[tuple[str, np.ndarray, int]]:
        """Each tensor's name, value and multiply-adds, holding only those still needed."""
        graph = self.graph
        live = dict(zip(graph.inputs, sample, strict=True))
        yield from ((name, value, 0) for name, value in live.items())
        for operator in graph.operators:
            known = graph.constants | live
            results = self._run(operator, known)
            macs = _macs(operator, [known[name] for name in operator.inputs if name], results[0])
            for name, value in zip(operator.outputs, results, strict=True):
                live[name] = value
                yield name, value, macs
            for name in graph.operands(operator):
                if graph.consumers[name][-1] is operator:
                    live.pop(name, None)

    def _run(self, operator: Operator, known: Mapping[str, np.ndarray]) -> Sequence[np.ndarray]:
        graph = self.graph
        names = operator.inputs if operator.is_kernel else dict.fromkeys(graph.operands(operator))
        try:
            if operator not in self._calls:
                types = {name: (known[name].dtype, known[name].ndim) for name in names}
                self._calls[operator] = open_host_stage(
                    kernel_stage(operator)
                    if operator.is_kernel
                    else float_stage([operator], graph.constants, types, operator.outputs),
                    keep_memory=False,
                )
            return self._calls[operator](*(known[name] for name in names))
        except P2SError:
            raise
        except Exception as error:  # onnxruntime's errors share no base class
            where = operator.module or "the model"
            raise CompileError(f"{where}: the host cannot run {operator.type}: {error}") from error


def observe(
    interpreter: Interpreter, samples: Sequence[Sequence[np.ndarray]]
) -> dict[str, Observed]:
    graph = interpreter.graph
    makers = {name: each.module for each in graph.operators for name in each.outputs}
    first: dict[str, Observed] = {}
    varying = {name: set(axes) for name, axes in graph.data_dependent.items()}
    peaks: dict[str, float] = {}
    for sample in samples:
        for name, value, macs in interpreter.tensors(sample):
            shape = first.setdefault(name, Observed(value.shape, value.dtype, 0.0, macs)).shape
            changed = np.flatnonzero(np.not_equal(shape, value.shape))
            varying.setdefault(name, set()).update(changed.tolist())
            peak = max(float(value.max(initial=0)), -float(value.min(initial=0)))
            if np.isnan(peak):
                where = makers.get(name) or "the model"
                raise CompileError(f"{where} gives NaN on the sample input; check its weights")
            peaks[name] = max(peaks.get(name, 0.0), peak)
    return {
        name: Observed(
            tuple(size * VARYING if axis in varying[name] else size for axis, size in sizes),
            seen.dtype,
            peaks[name],
            seen.macs,
        )
        for name, seen in first.items()
        for sizes in [enumerate(seen.shape)]
    }


def _macs(operator: Operator, inputs: Sequence[np.ndarray], result: np.ndarray) -> int:
    if operator.is_kernel:
        count = MACS.get(operator.type)
        return count(*inputs, **operator.attributes) if count else 0
    if operator.type == "Conv":
        return result.size * inputs[1][0].size
    if operator.type in ("Gemm", "MatMul"):
        return result.size * inputs[0].shape[0 if operator.attributes.get("transA") else -1]
    return 0
