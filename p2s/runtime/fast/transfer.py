"""Running a segment between arrays, which are checked here because the kernels trust them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from p2s.errors import ProgramError
from p2s.program.graph import Segment
from p2s.program.host_neurons import Dynamics
from p2s.runtime.fast import tables, weights
from p2s.runtime.fast.interpreter import run_rows
from p2s.runtime.fast.plan import Plan
from p2s.runtime.workers import Workers

_KINDS = {"uint8": tables.BYTES, "int32": tables.INTEGERS, "float32": tables.FLOATS}
_WORTH_SHARING = 2 << 20
"""A run that fills this many bytes of workspace takes far longer than waking a thread."""


@dataclass(frozen=True, eq=False)
class Port:
    """How an array [steps, rows, channels] enters or leaves a node. One step stands for all.

    Floats are multiplied by `scale` and rounded as they enter, unless they drive `neurons`; they
    leave as `value × scale + offset`. `run` rows of the node share a row of the array: as copies
    of it when it enters, and as their maximum when it leaves.
    """

    node: str
    dtype: str
    steps: int
    run: int = 1
    scale: np.ndarray | float = 1.0
    offset: np.ndarray | float = 0.0
    neurons: Dynamics | None = None


class Transfer:
    """A segment with its ports. Any number of threads may call it at once."""

    def __init__(self, segment: Segment, inlets: Sequence[Port], outlets: Sequence[Port]) -> None:
        ports = (*inlets, *outlets)
        self._name, self._inlets = segment.name, len(inlets)
        self._forms = [
            (port.steps, segment.periods[port.node] * port.run, segment[port.node].channels)
            for port in ports
        ]
        self._dtypes = [np.dtype(port.dtype) for port in ports]
        held = {port.node for port in inlets if port.steps == 1 and not port.neurons}
        self._plan = Plan(segment, held, [(port.node, port.run) for port in outlets])
        self._vectors = [
            [
                weights.aligned(
                    weights.padded(np.full(channels, vector, "f"), channels + tables.WORD)
                )
                for vector in (port.scale, port.offset)
            ]
            for port, (_, _, channels) in zip(ports, self._forms, strict=True)
        ]
        self._ports = np.array(list(map(self._record, ports, self._vectors)), tables.PORT)

    def _record(self, port: Port, vectors: Sequence[np.ndarray]) -> tuple[Any, ...]:
        kind = tables.CURRENTS if port.neurons else _KINDS[port.dtype]
        neurons = port.neurons or (0,) * len(Dynamics._fields)
        places = (vector.ctypes.data for vector in vectors)
        return (kind, self._plan.index[port.node], port.steps, port.run, *places, *neurons)

    def __call__(
        self,
        inputs: Sequence[np.ndarray],
        counts: np.ndarray,
        workers: Workers | None = None,
        owners: np.ndarray | None = None,
    ) -> list[np.ndarray] | None:
        """The outputs, or None if a value may be out of range: the reference must then decide.

        Adds each node's messages to `counts` [nodes, clouds]. The clouds have equal shares of the
        rows, unless `owners` gives each row's cloud.
        """
        plan, clouds = self._plan, counts.shape[1]
        rows = inputs[0].shape[1] * self._forms[0][1]
        arrays = []
        for index, (steps, period, channels) in enumerate(self._forms):
            shape, dtype = (steps, rows // period, channels), self._dtypes[index]
            if index >= self._inlets:
                arrays.append(np.empty(shape, dtype))
            elif inputs[index].shape == shape and not rows % period:
                arrays.append(np.ascontiguousarray(inputs[index], dtype))
            else:
                raise self._misfit(inputs, clouds)
        if owners is None:
            share = rows // (clouds * plan.cloud_multiple) * plan.cloud_multiple
            ends = np.arange(1, clouds + 1) * share
        else:
            ends = owners.searchsorted(np.arange(1, clouds + 1))
        if rows % plan.row_multiple or ends[-1] != rows:
            raise self._misfit(inputs, clouds)

        def run(start: int, stop: int, counts: np.ndarray) -> bool:
            addresses = np.array([array.ctypes.data for array in arrays], np.int64)
            tiles = (start, stop, plan.tile_rows, ends)
            program = (plan.nodes, plan.terms, self._ports, self._inlets)
            return run_rows(*program, addresses, plan.workspace(), *tiles, counts)

        if workers and workers.threads > 1 and rows * plan.row_bytes >= _WORTH_SHARING:
            units = np.linspace(0, rows // plan.row_multiple, workers.threads + 1).astype(int)
            cuts = (units * plan.row_multiple).tolist()
            shares = np.zeros((workers.threads, *counts.shape), np.int64)
            parts = list(zip(cuts, cuts[1:], shares, strict=False))
            fault = any(workers.map(lambda part: run(*part), parts))
            counts += shares.sum(axis=0)
        else:
            fault = run(0, rows, counts)
        return None if fault else arrays[self._inlets :]

    def _misfit(self, inputs: Sequence[np.ndarray], clouds: int) -> ProgramError:
        wanted = [f"[{s}, rows / {period}, {c}]" for s, period, c in self._forms[: self._inlets]]
        return ProgramError(
            f"{self._name}: got inputs of shape {[list(each.shape) for each in inputs]}, not "
            f"{', '.join(wanted)} with the rows of {clouds} clouds in runs of "
            f"{self._plan.row_multiple}"
        )
