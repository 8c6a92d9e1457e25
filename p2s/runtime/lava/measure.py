"""Measuring a program's time and power on a board."""

from collections.abc import Sequence
from contextlib import closing
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ValidationError

from p2s.errors import BackendError
from p2s.program.circuit import Circuit
from p2s.program.program import Program
from p2s.program.reference import Values
from p2s.runtime.lava.board import Board, board_circuits, check_board, outputs_on_chip
from p2s.runtime.lava.circuit_backend import stream
from p2s.runtime.lava.readings import Mode, Reading, Readings
from p2s.runtime.lava.supervisor import Worker

if TYPE_CHECKING:
    from p2s.runtime.host import Trace

USUAL_STEP_S: dict[Mode, float] = {"streaming": 5e-3, "replay": 2e-5}
"""Sets the length of a first run. Streaming comes first, as it shows what the board computes."""


def measure(
    program: Program, traces: Sequence["Trace"], board: Board | None = None, seconds: float = 2.0
) -> Readings:
    """Run the clouds of the fast engine's `traces` round and round through each segment.

    The power meter samples slowly, so a run that is over in less than `seconds` is made again
    with more steps.
    """
    board = board or Board()
    circuits = board_circuits(program, board)
    if not (traces and circuits):
        raise BackendError(f"{program.name}: a measurement needs a cloud, and work on the chip")
    runs = []
    for segment, circuit in circuits.items():
        names = [*(node.name for node in segment.inputs), *segment.outputs]
        clouds = [trace.values[segment.name] for trace in traces]
        values = {name: np.concatenate([cloud[name] for cloud in clouds], 1) for name in names}
        for mode, usual_step_s in USUAL_STEP_S.items():
            probed = _run(circuit, values, board, mode, ceil(seconds / usual_step_s))
            if 0 < probed["steps"] * probed["step_s"] < seconds:
                probed = _run(circuit, values, board, mode, ceil(2 * seconds / probed["step_s"]))
            rounds = probed["steps"] // circuit.steps(circuit.rows_of(values))
            runs.append(_reading(circuit, board, mode, rounds * len(clouds), probed))
    return Readings(
        program=program.name, target=program.target["name"], board=str(board), runs=tuple(runs)
    )


def _run(
    circuit: Circuit, values: Values, board: Board, mode: Mode, least_steps: int
) -> dict[str, Any]:
    rows = circuit.rows_of(values)
    period = circuit.steps(rows)
    steps = ceil(max(least_steps, period + circuit.latency) / period) * period
    frames = circuit.scatter(values, period)
    replayed, probes = (frames, []) if mode == "replay" else (None, outputs_on_chip(circuit))
    # Intel's probes last for one run, so each has a worker of its own.
    with (
        closing(Worker()) as worker,
        worker.exchange(circuit.segment.name, board.time_limit_s) as link,
    ):
        link.send(("measure", (circuit, probes, board, steps, replayed)))
        recorded = stream(link, circuit, frames, steps) if mode == "streaming" else {}
        probed = link.recv()
    for start in range(0, steps - period - circuit.latency + 1, period) if recorded else ():
        found = {name: circuit.gather(name, sent[start:], rows) for name, sent in recorded.items()}
        check_board(circuit.segment, values, found)
    return {"steps": steps, **probed}


def _reading(
    circuit: Circuit, board: Board, mode: Mode, clouds: int, probed: dict[str, Any]
) -> Reading:
    name, chips = circuit.segment.name, len({core["chip"] for core in probed["cores"]})
    if board.chips and board.chips < chips:
        raise BackendError(f"{name} ran on {chips} chips, but --board-chips is {board.chips}")
    settings = {"lanes": circuit.lanes, "clouds": clouds, "board_chips": board.chips or chips or 1}
    try:
        return Reading.model_validate({"segment": name, "mode": mode, **settings, **probed})
    except ValidationError as error:
        raise BackendError(
            f"{name}: the board's probes gave no usable {error.errors()[0]['loc'][0]} in the "
            f"{mode} run; not every board has a power meter"
        ) from error
