"""Running a program's stages in order: float layers and kernels here, segments on a back end."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

from p2s.errors import P2SError, ProgramError
from p2s.program.graph import is_graded
from p2s.program.kernels import BY_ROWS, KERNELS
from p2s.program.program import ChipStage, FloatStage, KernelStage, Program, Stage
from p2s.runtime.backend import Backend
from p2s.runtime.fast import FastBackend, FusedStage, takes_rows
from p2s.runtime.workers import Workers

_KEPT_BYTES = 30 << 20

HostCall = Callable[..., Sequence[np.ndarray]]
StageCall = Callable[[Stage, list[np.ndarray]], Sequence[np.ndarray] | None]


class Outcome(NamedTuple):
    """`spikes` [layers, clouds] counts those of the spiking `layers` that the back end sees."""

    output: np.ndarray
    layers: list[str]
    spikes: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Outcome"]) -> "Outcome":
        spikes = np.concatenate([each.spikes for each in parts], axis=1)
        return cls(np.concatenate([each.output for each in parts]), parts[0].layers, spikes)


@dataclass
class Trace:
    """One pass through a program.

    `values` holds each segment's nodes by name, and `tensors` the host's. Without tracing, only
    the output and the message counts are kept.
    """

    tensors: dict[str, np.ndarray]
    values: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)
    messages: dict[str, np.ndarray] = field(default_factory=dict)
    host_seconds: float = 0.0


def open_host_stage(
    stage: FloatStage | KernelStage, keep_memory: bool = True, threads: int = 1
) -> HostCall:
    """A function from the stage's inputs to its outputs, for any number of threads at once."""
    if isinstance(stage, KernelStage):
        kernel = partial(KERNELS[stage.kernel], **stage.settings)
        return kernel if len(stage.outputs) > 1 else lambda *arrays: [kernel(*arrays)]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads  # sessions share out clouds, which scales better
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_cpu_mem_arena = keep_memory
    options.log_severity_level = 4  # failures arrive as exceptions
    session = onnxruntime.InferenceSession(stage.model, options, ["CPUExecutionProvider"])
    outputs = list(stage.outputs)
    return lambda *arrays: session.run(outputs, dict(zip(stage.inputs, arrays, strict=True)))


class Executor:
    """Any number of threads may use it at once, if they may so use its back end."""

    def __init__(self, program: Program, backend: Backend, workers: Workers) -> None:
        self._program, self._backend, self._workers = program, backend, workers
        # Once glibc has freed a block this large, it keeps the tensors' pages between clouds.
        np.empty(_KEPT_BYTES, np.uint8)
        try:
            self._calls = {
                stage: open_host_stage(stage)
                for stage in program.stages
                if not isinstance(stage, ChipStage)
            }
        except Exception as error:  # onnxruntime's errors share no base class
            raise ProgramError(f"{program.name}: a host stage does not load: {error}") from error
        last_use = {name: stage for stage in program.stages for name in stage.inputs}
        last_use.pop(program.output, None)
        self._steps = [  # each stage, with what it reads, writes and is the last to read
            (
                stage,
                stage.inputs,
                stage.outputs,
                {n for n in stage.inputs if last_use.get(n) is stage},
            )
            for stage in program.stages
        ]
        self._nodes = [node for stage in program.chip_stages for node in stage.segment.nodes]
        spiking = {node.name: i for i, node in enumerate(self._nodes) if not is_graded(node)}
        self._layers, self._layer_rows = list(spiking), np.array(list(spiking.values()), int)

    def run(self, arrays: Sequence[np.ndarray], clouds: int) -> Outcome:
        if isinstance(self._backend, FastBackend):
            tensors, counts = self._given(arrays), np.zeros((len(self._nodes), clouds), np.int64)
            if self._walk(tensors, partial(self._run_fused, counts)):
                return Outcome(
                    tensors[self._program.output], self._layers, counts[self._layer_rows]
                )
        if clouds > 1 and self._program.ragged:  # back ends count spikes by equal shares
            singles = ([array[at : at + 1] for array in arrays] for at in range(clouds))
            return Outcome.joined([self.run(each, 1) for each in singles])
        record = self.run_plainly(arrays, clouds)
        layers = [name for name in self._layers if name in record.messages]
        counts = np.array([record.messages[name] for name in layers], np.int64)
        return Outcome(record.tensors[self._program.output], layers, counts.reshape(-1, clouds))

    def run_plainly(self, arrays: Sequence[np.ndarray], clouds: int, trace: bool = False) -> Trace:
        """Through the `Backend` protocol alone, with the crossings in NumPy."""
        record = Trace(self._given(arrays))

        def run_stage(stage: Stage, given: list[np.ndarray]) -> Sequence[np.ndarray]:
            if isinstance(stage, ChipStage):
                run = self._backend.run(stage.segment, stage.encode(record.tensors), clouds, trace)
                record.messages.update(run.messages)
                if trace:
                    record.values[stage.segment.name] = run.values
                return list(stage.decode(run.values).values())
            started = time.perf_counter()
            results = self._calls[stage](*given)
            record.host_seconds += time.perf_counter() - started
            return results

        self._walk(record.tensors, run_stage, keep=trace)
        return record

    def _run_fused(
        self, counts: np.ndarray, stage: Stage, given: list[np.ndarray]
    ) -> Sequence[np.ndarray] | None:
        if not isinstance(stage, ChipStage):
            by_rows = self._by_rows.get(stage)
            return [by_rows(*given)] if by_rows else self._calls[stage](*given)
        run, nodes = self._fused[stage]
        return run(given, counts[nodes])

    def _walk(
        self, tensors: dict[str, np.ndarray], run_stage: StageCall, keep: bool = False
    ) -> bool:
        """Add each stage's results to `tensors`. Returns False if a stage gives none."""
        for index, (stage, inputs, outputs, spent) in enumerate(self._steps):
            try:
                results = run_stage(stage, [tensors[name] for name in inputs])
            except P2SError:
                raise
            except Exception as error:
                raise ProgramError(
                    f"{self._program.name}: stage {index} failed: {error}"
                ) from error
            if results is None:
                return False
            tensors.update(zip(outputs, results, strict=True))
            for name in () if keep else spent:
                del tensors[name]
        return True

    @cached_property
    def _fused(self) -> dict[ChipStage, tuple[FusedStage, slice]]:
        """Each chip stage, with the place of its nodes among all."""
        stages = self._program.chip_stages
        ends = accumulate(len(stage.segment.nodes) for stage in stages)
        return {
            stage: (FusedStage(stage, self._workers), slice(end - len(stage.segment.nodes), end))
            for stage, end in zip(stages, ends, strict=True)
        }

    @cached_property
    def _by_rows(self) -> dict[Stage, Callable[..., Any]]:
        """The kernels whose output goes to one chip stage alone, which works it out as it reads."""
        found: dict[Stage, Callable[..., Any]] = {}
        for stage in self._program.stages:
            if isinstance(stage, KernelStage) and stage.kernel in BY_ROWS:
                (name,) = stage.outputs
                readers = [each for each in self._program.stages if name in each.inputs]
                alone = len(readers) == 1 and name != self._program.output
                if alone and isinstance(readers[0], ChipStage) and takes_rows(readers[0], name):
                    found[stage] = partial(BY_ROWS[stage.kernel], **stage.settings)
        return found

    def _given(self, arrays: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        names = (tensor.name for tensor in self._program.inputs)
        return self._program.constants | dict(zip(names, arrays, strict=True))
