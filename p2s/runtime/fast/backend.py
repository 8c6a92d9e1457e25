"""The fast engine as a back end."""

import threading
from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from p2s.errors import ProgramError
from p2s.program.graph import Segment, is_graded
from p2s.runtime.backend import ReferenceBackend, SegmentRun
from p2s.runtime.fast import tables
from p2s.runtime.fast.arrays import Port, entering
from p2s.runtime.fast.interpreter import run_rows
from p2s.runtime.fast.plan import Plan

_INTEGERS = (np.dtype(np.uint8), np.dtype(np.int32))


class FastBackend:
    """Runs segments on this processor. Any number of threads may call it at once."""

    def __init__(self) -> None:
        self._plans: WeakKeyDictionary[Segment, dict[frozenset[str], Plan]] = WeakKeyDictionary()
        self._planning = threading.Lock()

    def run(
        self, segment: Segment, inputs: Mapping[str, np.ndarray], clouds: int, trace: bool = False
    ) -> SegmentRun:
        arrays = {}
        for node in segment.inputs:
            array = entering(node, segment.steps, inputs[node.name])
            if array.dtype not in _INTEGERS:
                array = array.clip(-(1 << 31), (1 << 31) - 1).astype(np.int32)
            arrays[node.name] = array
        inlets = [Port(*item) for item in arrays.items()]
        rows = count_rows(segment, inlets, clouds)
        values = {}
        for node in segment.nodes if trace else map(segment.__getitem__, segment.outputs):
            shape = (segment.steps, rows // segment.periods[node.name], node.channels)
            values[node.name] = np.empty(shape, np.int32 if is_graded(node) else np.uint8)
        messages = self.transfer(segment, inlets, [Port(*item) for item in values.items()], clouds)
        if messages is None:
            return ReferenceBackend().run(segment, inputs, clouds, trace)
        return SegmentRun(values, messages)

    def transfer(
        self, segment: Segment, inlets: Sequence[Port], outlets: Sequence[Port], clouds: int
    ) -> dict[str, np.ndarray] | None:
        """Fill `outlets` and count messages, or return None if the reference must decide."""
        plan = self._plan(segment, frozenset(port.node for port in inlets if port.held))
        rows = count_rows(segment, inlets, clouds)
        ports = [port.record(plan.index[port.node]) for port in (*inlets, *outlets)]
        counts = np.zeros((len(plan.nodes), clouds), np.int64)
        if run_rows(
            plan.nodes,
            plan.terms,
            np.array(ports, tables.PORT),
            len(inlets),
            plan.workspace(),
            0,
            rows,
            plan.tile_rows,
            rows // clouds,
            counts,
        ):
            return None
        return dict(zip(plan.index, counts * plan.repeats, strict=True))

    def close(self) -> None:
        self._plans.clear()

    def _plan(self, segment: Segment, held: frozenset[str]) -> Plan:
        with self._planning:
            plans = self._plans.setdefault(segment, {})
            if held not in plans:
                plans[held] = Plan(segment, held)
            return plans[held]


def count_rows(segment: Segment, inlets: Sequence[Port], clouds: int) -> int:
    """The segment's number of rows, which all inputs must agree on and all pools divide."""
    counts = {port.array.shape[1] * port.run * segment.periods[port.node] for port in inlets}
    rows = max(counts)
    if len(counts) > 1 or any(rows % (clouds * period) for period in segment.periods.values()):
        raise ProgramError(
            f"{segment.name}: inputs of {sorted(counts)} rows do not divide into {clouds} clouds "
            f"with whole runs of {sorted(set(segment.periods.values()))} rows"
        )
    return rows
