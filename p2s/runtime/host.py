"""Running a program's stages in order: float layers and kernels here, segments on a back end."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import onnxruntime

from p2s.errors import P2SError, ProgramError
from p2s.program.kernels import KERNELS
from p2s.program.program import ChipStage, FloatStage, KernelStage, Program
from p2s.runtime.backend import Backend

HostCall = Callable[..., Sequence[np.ndarray]]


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


def open_host_stage(stage: FloatStage | KernelStage, keep_memory: bool = True) -> HostCall:
    """A function from the stage's inputs to its outputs, for any number of threads at once."""
    if isinstance(stage, KernelStage):
        kernel = partial(KERNELS[stage.kernel], **stage.settings)
        return kernel if len(stage.outputs) > 1 else lambda *arrays: [kernel(*arrays)]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # threads share out clouds, which scales better
    options.enable_cpu_mem_arena = keep_memory
    options.log_severity_level = 4  # failures arrive as exceptions
    session = onnxruntime.InferenceSession(stage.model, options, ["CPUExecutionProvider"])
    outputs = list(stage.outputs)
    return lambda *arrays: session.run(outputs, dict(zip(stage.inputs, arrays, strict=True)))


class Executor:
    def __init__(self, program: Program, backend: Backend) -> None:
        self._program, self._backend = program, backend
        try:
            self._calls = [
                None if isinstance(stage, ChipStage) else open_host_stage(stage)
                for stage in program.stages
            ]
        except Exception as error:  # onnxruntime's errors share no base class
            raise ProgramError(f"{program.name}: a host stage does not load: {error}") from error
        self._last_use = {
            name: index for index, stage in enumerate(program.stages) for name in stage.inputs
        }
        self._last_use.pop(program.output, None)

    def run(self, arrays: Sequence[np.ndarray], clouds: int, trace: bool = False) -> Trace:
        names = (tensor.name for tensor in self._program.inputs)
        record = Trace(self._program.constants | dict(zip(names, arrays, strict=True)))
        for index, stage in enumerate(self._program.stages):
            try:
                if isinstance(stage, ChipStage):
                    self._run_chip(stage, record, clouds, trace)
                else:
                    self._run_host(index, stage, record)
            except P2SError:
                raise
            except Exception as error:
                where = f"{self._program.name}: stage {index}"
                raise ProgramError(f"{where} failed: {error}") from error
            if not trace:
                for name in stage.inputs:
                    if self._last_use.get(name) == index:
                        record.tensors.pop(name, None)
        return record

    def _run_host(self, index: int, stage: FloatStage | KernelStage, record: Trace) -> None:
        call = self._calls[index]
        assert call is not None
        started = time.perf_counter()
        results = call(*(record.tensors[name] for name in stage.inputs))
        record.host_seconds += time.perf_counter() - started
        record.tensors.update(zip(stage.outputs, results, strict=True))

    def _run_chip(self, stage: ChipStage, record: Trace, clouds: int, trace: bool) -> None:
        run = self._backend.run(stage.segment, stage.encode(record.tensors), clouds, trace)
        record.tensors.update(stage.decode(run.values))
        record.messages.update(run.messages)
        if trace:
            record.values[stage.segment.name] = run.values
