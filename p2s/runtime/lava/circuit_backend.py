"""What the simulator and the board have in common: rows go through a loaded circuit."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping
from itertools import count
from math import lcm
from multiprocessing.connection import Connection

import numpy as np

from p2s.program.circuit import Circuit, lower
from p2s.program.graph import Segment
from p2s.program.reference import Values
from p2s.runtime.backend import SegmentRun, count_messages
from p2s.runtime.lava.supervisor import Worker

PASS_VALUES = 1 << 26
"""Rows go through in passes of about this many values, so that a large batch fits in memory."""

SECONDS_PER_SYNAPSE = 1e-6
"""Added to the time limits: a hundred times what a synapse takes to load."""


class CircuitBackend(ABC):
    """Loads each segment when it is first run, and keeps it loaded as long as there is room."""

    def __init__(self, step_limit_s: float, load_limit_s: float) -> None:
        self._step_limit_s = step_limit_s
        self._load_limit_s = load_limit_s
        self._worker: Worker | None = None
        self._circuits: dict[Segment, Circuit] = {}
        self._loaded: dict[Circuit, int] = {}
        self._keys = count()
        self._lock = threading.Lock()

    @abstractmethod
    def _lanes(self, segment: Segment, rows: int) -> int: ...

    @abstractmethod
    def _probes(self, circuit: Circuit) -> list[str]:
        """The populations whose messages come back."""

    @abstractmethod
    def _fit_together(self, circuits: list[Circuit]) -> bool: ...

    @abstractmethod
    def _load_request(self, key: int, circuit: Circuit) -> tuple: ...

    def run(
        self, segment: Segment, inputs: Mapping[str, np.ndarray], clouds: int, trace: bool = False
    ) -> SegmentRun:
        first = segment.inputs[0]
        rows = inputs[first.name].shape[1] * first.period
        with self._lock:
            circuit = self.circuit(segment, rows)
            unit = lcm(circuit.lanes, *segment.periods.values())
            per_unit = circuit.steps(unit) * sum(part.size for part in circuit.populations)
            size = max(PASS_VALUES // per_unit, 1) * unit
            passes = [
                self._run_pass(circuit, _slice_rows(segment, inputs, start, start + size))
                for start in range(0, max(rows, 1), size)
            ]
        values = {name: np.concatenate([part[name] for part in passes], 1) for name in passes[0]}
        shown = values if trace else {name: values[name] for name in segment.outputs}
        return SegmentRun(shown, count_messages(values, clouds))

    @property
    def lanes(self) -> dict[str, int]:
        """The lanes of each segment whose circuit has been chosen."""
        return {segment.name: circuit.lanes for segment, circuit in self._circuits.items()}

    def circuit(self, segment: Segment, rows: int) -> Circuit:
        """The circuit in which `segment` runs. The first `rows` that are asked about decide."""
        if segment not in self._circuits:
            self._circuits[segment] = lower(segment, self._lanes(segment, rows))
        return self._circuits[segment]

    def record(self, circuit: Circuit, frames: Values, steps: int) -> dict[str, np.ndarray]:
        """What the probes send, as [steps, neurons], while `frames` repeat for whole cycles."""
        if not self._probes(circuit):
            return {}
        worker, key = self._load(circuit)
        patience = self._step_limit_s + SECONDS_PER_SYNAPSE * circuit.synapses
        with worker.exchange(circuit.segment.name, patience) as link:
            link.send(("run", (key, steps)))
            recorded = stream(link, circuit, frames, steps)
            link.recv()
        return recorded

    def close(self) -> None:
        if self._worker:
            self._worker.close()

    def _run_pass(self, circuit: Circuit, inputs: Values) -> dict[str, np.ndarray]:
        rows = circuit.rows_of(inputs)
        steps = circuit.steps_to_drain(rows)
        recorded = self.record(circuit, circuit.scatter(inputs, steps), steps)
        nodes = [node.name for node in circuit.segment.nodes if node.name in recorded]
        return {**inputs, **{name: circuit.gather(name, recorded[name], rows) for name in nodes}}

    def _load(self, circuit: Circuit) -> tuple[Worker, int]:
        if not (self._worker and self._worker.alive):
            self._worker = Worker()
            self._loaded.clear()
        if circuit not in self._loaded:
            # Segments come round in the same order, so the latest is needed again the latest.
            while self._loaded and not self._fit_together([*self._loaded, circuit]):
                self._unload_latest()
            key = next(self._keys)
            patience = self._load_limit_s + SECONDS_PER_SYNAPSE * circuit.synapses
            self._worker.call(circuit.segment.name, patience, *self._load_request(key, circuit))
            self._loaded[circuit] = key
        return self._worker, self._loaded[circuit]

    def _unload_latest(self) -> None:
        assert self._worker
        circuit, key = self._loaded.popitem()
        self._worker.call(circuit.segment.name, self._step_limit_s, "unload", key)


def stream(link: Connection, circuit: Circuit, frames: Values, steps: int) -> dict[str, np.ndarray]:
    """The caller's side of a run: `Feed` gets all frames at once, and `Record` answers by step."""
    link.send((steps, dict(frames)))
    records = [link.recv() for _ in range(steps)]
    recorded = {name: np.stack([record[name] for record in records]) for name in records[0]}
    spare = 32 - circuit.segment.widths.message  # the chip's adapters do not extend the sign
    for name, values in recorded.items():
        if circuit[name].graded:
            recorded[name] = values << spare >> spare
    return recorded


def _slice_rows(segment: Segment, inputs: Values, start: int, stop: int) -> dict[str, np.ndarray]:
    return {
        node.name: inputs[node.name][:, start // node.period : stop // node.period]
        for node in segment.inputs
    }
