"""The back end on a Loihi 2 board. It has run against a stand-in only, never on a board."""

from dataclasses import dataclass

import numpy as np

from p2s.errors import BackendError
from p2s.program.arithmetic import DECAY_UNITY, INPUT_LIMIT, signed_limit
from p2s.program.circuit import Circuit, check_legal, lower
from p2s.program.graph import Fire, Segment, Sum
from p2s.program.program import Program
from p2s.program.ranges import arriving_range, node_ranges, sum_range, unchecked_range
from p2s.program.reference import Values, evaluate, run_segment, sum_limit
from p2s.runtime.difference import first_difference
from p2s.runtime.lava import compat
from p2s.runtime.lava.circuit_backend import CircuitBackend


@dataclass(frozen=True)
class Board:
    """Where the chip is: a SLURM `partition` or board `name`, or else an Ethernet `host`.

    `chips` is the number on the board; without it, all idle power counts against the program.
    The board may stay silent for `time_limit_s`, also while it is queued for and loaded.
    """

    partition: str | None = None
    name: str | None = None
    host: str | None = None
    chips: int | None = None
    time_limit_s: float = 600.0

    def __str__(self) -> str:
        return self.host or "/".join(filter(None, (self.partition, self.name)))


def board_circuits(program: Program, board: Board) -> dict[Segment, Circuit]:
    """The circuits that were mapped and costed, once all is there that it takes to run them."""
    from p2s.hw_profiles import Target

    target = Target.model_validate(program.target)
    if not target.lava:
        raise BackendError(
            f"{program.name} was compiled for {target.name}, which Lava cannot run and which is "
            "for mapping and estimates only; compile it with --target loihi2"
        )
    compat.require()
    if not compat.is_installed(compat.LOIHI_EXTENSION):
        raise BackendError(
            "a Loihi 2 board needs Intel's lava-loihi extension, which is not installed and which "
            "Intel gives to members of its research community (INRC); --backend lava simulates"
        )
    if bool(board.host) == bool(board.partition or board.name):
        raise BackendError("name the board: either --partition or --board (SLURM), or --host")
    circuits = {stage.segment: lower(stage.segment, stage.lanes) for stage in program.chip_stages}
    for circuit in circuits.values():
        check_legal(circuit, target)
    return circuits


def outputs_on_chip(circuit: Circuit) -> list[str]:
    return [
        name for name in dict.fromkeys(circuit.segment.outputs) if circuit[name].role != "input"
    ]


def check_board(segment: Segment, expected: Values, found: Values) -> None:
    if difference := first_difference(segment, expected, found):
        raise BackendError(f"the board's result differs from the program's in {difference}")


class Loihi2Backend(CircuitBackend):
    """Runs one segment at a time on the board, which shows only its outputs.

    The host repeats a segment's work, and checks the board by it, on the first pass and wherever
    the weights alone do not rule out an overflow.
    """

    def __init__(self, program: Program, board: Board | None = None) -> None:
        self._board = board or Board()
        super().__init__(self._board.time_limit_s, self._board.time_limit_s)
        self._circuits = board_circuits(program, self._board)
        self._trusted: set[Segment] = set()

    def close(self) -> None:
        try:
            if self._lock.acquire(blocking=False):  # an idle board is given back in good order
                self._lock.release()
                while self._loaded and self._worker and self._worker.alive:
                    self._unload_latest()
        finally:
            super().close()

    def _lanes(self, segment: Segment, rows: int) -> int:
        raise BackendError(f"{segment.name} is no segment of the program that is on the board")

    def _probes(self, circuit: Circuit) -> list[str]:
        return outputs_on_chip(circuit)

    def _fit_together(self, circuits: list[Circuit]) -> bool:
        return len(circuits) == 1  # each Lava runtime takes the whole board

    def _load_request(self, key: int, circuit: Circuit) -> tuple:
        return "load", key, circuit, self._probes(circuit), self._board

    def _run_pass(self, circuit: Circuit, inputs: Values) -> dict[str, np.ndarray]:
        segment = circuit.segment
        if segment in self._trusted:
            for node in segment.inputs:
                evaluate(segment, node, inputs)
            return super()._run_pass(circuit, inputs)
        expected = run_segment(segment, inputs)
        found = super()._run_pass(circuit, inputs)
        check_board(segment, expected, found)
        if not can_overflow(segment):
            self._trusted.add(segment)
        return found


def can_overflow(segment: Segment) -> bool:
    """Whether the bounds that follow from the weights leave room for a `RangeError`."""
    ranges = node_ranges(segment)
    for node in segment.nodes:
        if unchecked_range(segment, node, ranges).magnitude > signed_limit(segment.widths.message):
            return True
        for synapse in node.synapses if isinstance(node, Fire | Sum) else ():
            reach = sum_range(synapse.weight, ranges[synapse.source]).magnitude
            if reach > sum_limit(segment, synapse):
                return True
        if isinstance(node, Fire):
            kept_for = 1 if node.current_decay == DECAY_UNITY else segment.steps
            if kept_for * arriving_range(segment, node, ranges).magnitude > INPUT_LIMIT:
                return True
    return False
