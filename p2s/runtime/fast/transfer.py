"""Running a segment between arrays, which are checked here because the kernels trust them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from p2s.errors import ProgramError
from p2s.pointcloud.rows import Rows
from p2s.program.graph import Segment
from p2s.program.host_neurons import Dynamics
from p2s.runtime.fast import tables, weights
from p2s.runtime.fast.job import Job, Tensor
from p2s.runtime.fast.plan import Plan
from p2s.runtime.workers import Workers

_KINDS = {"uint8": tables.BYTES, "int32": tables.INTEGERS, "float32": tables.FLOATS}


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


class _Form(NamedTuple):
    """A port's array, which has one row for every `period` of the segment's."""

    steps: int
    period: int
    channels: int
    dtype: np.dtype

    @classmethod
    def of(cls, port: Port, segment: Segment) -> "_Form":
        period = segment.periods[port.node] * port.run
        return cls(port.steps, period, segment[port.node].channels, np.dtype(port.dtype))


class Transfer:
    """A segment with its ports. Any number of threads may call it at once."""

    def __init__(
        self, segment: Segment, inlets: Sequence[Port], outlets: Sequence[Port], counts_graded: bool
    ) -> None:
        self._name = segment.name
        self._inlets, self._outlets = (
            [_Form.of(port, segment) for port in ports] for ports in (inlets, outlets)
        )
        held = {port.node for port in inlets if port.steps == 1 and not port.neurons}
        shown = [(port.node, port.run) for port in outlets]
        self._planned = cache(partial(Plan, segment, held, shown, counts_graded))
        self._plan = self._planned(shortens=True)
        self._row_multiple = math.lcm(self._plan.row_multiple, *(f.period for f in self._inlets))
        self._vectors: list[np.ndarray] = []  # the table holds only their addresses
        records = [self._record(port, segment) for port in (*inlets, *outlets)]
        self._ports = np.array(records, tables.PORT)

    def _record(self, port: Port, segment: Segment) -> tuple[Any, ...]:
        node = segment[port.node]
        for vector in (port.scale, port.offset):
            whole = weights.padded(np.full(node.channels, vector, "f"), node.channels + tables.WORD)
            self._vectors.append(weights.aligned(whole))
        kind = tables.CURRENTS if port.neurons else _KINDS[port.dtype]
        neurons = port.neurons or (0,) * len(Dynamics._fields)
        places = (vector.ctypes.data for vector in self._vectors[-2:])
        return (kind, segment.nodes.index(node), port.steps, port.run, *places, *neurons)

    def __call__(
        self,
        inputs: Sequence[Tensor],
        counts: np.ndarray,
        workers: Workers | None = None,
        owners: np.ndarray | None = None,
    ) -> list[np.ndarray] | None:
        """The outputs, or None if a value may be out of range: the reference must then decide.

        Counts each node's messages in the zeros `counts` [nodes, clouds]. The clouds have equal
        shares of the rows, unless `owners` gives each row's cloud.
        """
        plan, clouds = self._plan, counts.shape[1]
        rows, arrays = inputs[0].shape[1] * self._inlets[0].period, []
        for (steps, period, channels, dtype), given in zip(self._inlets, inputs, strict=True):
            if given.shape != (steps, rows // period, channels):
                raise self._misfit(inputs, clouds)
            arrays.append(given if isinstance(given, Rows) else np.ascontiguousarray(given, dtype))
        ends = _cloud_ends(rows, clouds, plan.cloud_multiple, owners)
        if rows % self._row_multiple or ends[-1] != rows:
            raise self._misfit(inputs, clouds)
        outputs = [np.empty((s, rows // period, c), dtype) for s, period, c, dtype in self._outlets]
        job = Job(plan, self._ports, len(inputs), arrays + outputs, ends)
        if job.run(counts, workers):
            if not plan.nodes["short"].any():
                return None
            counts[:] = 0
            job = job._replace(plan=self._planned(shortens=False))
            if job.run(counts, workers):
                return None
            self._plan = job.plan
        return outputs

    def _misfit(self, inputs: Sequence[Tensor], clouds: int) -> ProgramError:
        wanted = [f"[{s}, rows / {period}, {c}]" for s, period, c, _ in self._inlets]
        return ProgramError(
            f"{self._name}: got inputs of shape {[list(each.shape) for each in inputs]}, not "
            f"{', '.join(wanted)} with the rows of {clouds} clouds in runs of "
            f"{self._row_multiple}"
        )


def _cloud_ends(rows: int, clouds: int, multiple: int, owners: np.ndarray | None) -> np.ndarray:
    if owners is not None:
        return owners.searchsorted(np.arange(1, clouds + 1))
    share = rows // (clouds * multiple) * multiple
    return np.arange(share, clouds * share + 1, share) if share else np.zeros(clouds, np.int64)
