"""The back end on Lava's CPU simulator."""

import resource
from collections.abc import Mapping

import numpy as np

from p2s.errors import BackendError
from p2s.program.circuit import Circuit, lane_ladder, lower
from p2s.program.graph import Input, Segment
from p2s.program.reference import Values, run_segment
from p2s.runtime.lava import compat
from p2s.runtime.lava.circuit_backend import CircuitBackend

# What a step costs the simulator, in seconds. Only the ratios matter.
PROCESS_COST = 3e-4
NEURON_COST = 1e-8
SYNAPSE_COST = 4e-10
DELAY_DENSE_COST = 3e-9
"""For each weight and each step of the longest delay."""

LOADING_STEPS = 20
"""What loading the synapses weighs, in steps, when it is spread over a few runs."""

# A synapse takes about 35 bytes, and a process about 8 MB.
MAX_CIRCUIT_SYNAPSES = 30_000_000
MAX_LOADED_SYNAPSES = 60_000_000
MAX_LOADED_PROCESSES = 300

DESCRIPTORS_PER_PROCESS = 6
SPARE_DESCRIPTORS = 40


class LavaBackend(CircuitBackend):
    """Runs segments on Lava's stock fixed-point models, and sees into every layer.

    Each segment gets the lanes that simulate fastest, unless `lanes` gives one number for all, or
    one by segment name, which is followed as far as memory allows. With `conv`, shared weights
    use the chip's `Conv` and not the equal, much quicker `Sparse`. Lava counts as stalled when a
    step takes `step_limit_s`, plus a second for each million synapses.
    """

    def __init__(
        self,
        lanes: int | Mapping[str, int] | None = None,
        *,
        conv: bool = False,
        step_limit_s: float = 10.0,
    ) -> None:
        compat.require()
        super().__init__(step_limit_s, load_limit_s=30.0)
        self._wanted_lanes = {} if lanes is None else lanes
        self._conv = conv

    def _lanes(self, segment: Segment, rows: int) -> int:
        if not isinstance(self._wanted_lanes, Mapping):
            return self._wanted_lanes
        wanted = self._wanted_lanes.get(segment.name)
        if wanted and lower(segment, wanted).synapses <= MAX_LOADED_SYNAPSES:
            return wanted
        return fastest_lanes(segment, rows)

    def _run_pass(self, circuit: Circuit, inputs: Values) -> dict[str, np.ndarray]:
        # Lava's models have wider sums than the chip. The reference raises where those overflow.
        run_segment(circuit.segment, inputs)
        return super()._run_pass(circuit, inputs)

    def _probes(self, circuit: Circuit) -> list[str]:
        return [node.name for node in circuit.segment.nodes if not isinstance(node, Input)]

    def _fit_together(self, circuits: list[Circuit]) -> bool:
        return (
            sum(circuit.processes for circuit in circuits) <= MAX_LOADED_PROCESSES
            and sum(circuit.synapses for circuit in circuits) <= MAX_LOADED_SYNAPSES
            and _descriptors(circuits) <= _descriptor_limit()
        )

    def _load_request(self, key: int, circuit: Circuit) -> tuple:
        if (needed := _descriptors([circuit])) > (limit := _descriptor_limit()):
            raise BackendError(
                f"{circuit.segment.name}: its {circuit.processes} Lava processes need {needed} "
                f"file descriptors, and the limit is {limit}; raise it with `ulimit -n`"
            )
        return "simulate", key, circuit, self._probes(circuit), self._conv


def fastest_lanes(segment: Segment, rows: int) -> int:
    """More lanes share each step's fixed cost, but all are idle while the pipeline fills."""
    circuits = [lower(segment, lanes) for lanes in lane_ladder(segment, rows) or [1]]
    small = [circuit for circuit in circuits if circuit.synapses <= MAX_CIRCUIT_SYNAPSES]
    return min(small or circuits[:1], key=lambda circuit: _seconds(circuit, rows)).lanes


def _seconds(circuit: Circuit, rows: int) -> float:
    delayed = [part for part in circuit.connections if part.process == "DelayDense"]
    step = (
        PROCESS_COST * circuit.processes
        + NEURON_COST * sum(population.size for population in circuit.populations)
        + SYNAPSE_COST * circuit.synapses
        + DELAY_DENSE_COST * sum(part.weight.size * int(np.max(part.delay) + 1) for part in delayed)
    )
    return circuit.steps_to_drain(rows) * step + LOADING_STEPS * SYNAPSE_COST * circuit.synapses


def _descriptors(circuits: list[Circuit]) -> int:
    """Each circuit also has a process for either end of the host, and one that keeps time."""
    processes = sum(circuit.processes + 3 for circuit in circuits)
    return DESCRIPTORS_PER_PROCESS * processes + SPARE_DESCRIPTORS


def _descriptor_limit() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    return soft if hard == resource.RLIM_INFINITY else hard
