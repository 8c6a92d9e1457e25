"""The hardware path, against the stand-in for Intel's extension. No board has been used."""

import json
from collections import Counter
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from lava_support import assert_same, chain_case, install_standin, lava_processes, program_of
from random_graphs import limits_case, overflow_cases, random_case, weights

from p2s import Session
from p2s.errors import BackendError, RangeError, TargetError
from p2s.program.circuit import lower
from p2s.program.graph import Fire, Input, Segment, Synapse
from p2s.runtime.host import Trace
from p2s.runtime.lava import Board, Loihi2Backend
from p2s.runtime.lava.board import can_overflow
from p2s.runtime.lava.measure import measure
from p2s.runtime.lava.readings import Readings

BOARD = Board(partition="testing")
CASE = chain_case()
TRACE = Trace({}, {"chain": CASE.expected})


@pytest.fixture
def standin(monkeypatch, tmp_path):
    yield partial(install_standin, monkeypatch, tmp_path)
    assert not lava_processes()


def run(board=BOARD, case=CASE, lanes=2):
    with closing(Loihi2Backend(program_of(case, lanes), board)) as backend:
        return backend.run(case.segment, case.inputs, case.clouds)


def test_without_the_extension_it_says_what_is_missing():
    with pytest.raises(BackendError, match="lava-loihi extension, which is not installed"):
        Session(program_of(CASE), "loihi2", board=BOARD)
    with pytest.raises(BackendError, match="lava-loihi"):
        measure(program_of(CASE), [TRACE], BOARD)


def test_it_refuses_before_it_touches_a_board(standin):
    journal = standin()
    with pytest.raises(BackendError, match="mapping and estimates only"):
        Loihi2Backend(program_of(CASE, target="loihi1"), BOARD)
    for board in (None, Board(partition="testing", host="board.invalid")):
        with pytest.raises(BackendError, match="name the board"):
            Loihi2Backend(program_of(CASE), board)
    too_high = replace(CASE.segment["hidden"], threshold=1 << 17)
    nodes = tuple(too_high if node.name == "hidden" else node for node in CASE.segment.nodes)
    with pytest.raises(TargetError, match="hidden: the threshold 131072"):
        run(case=replace(CASE, segment=replace(CASE.segment, nodes=nodes)))
    assert not journal("loaded")


def test_a_session_loads_the_mapped_circuit_once_and_gives_the_board_back(standin):
    journal = standin()
    assert CASE.expected["y"].min() < 0  # the adapter drops the sign
    with Session(program_of(CASE), "loihi2", board=Board("testing", "board-1")) as session:
        for _ in range(2):
            np.testing.assert_array_equal(session.run(CASE.inputs["x"]).scores, CASE.expected["y"])
    (load,) = journal("loaded")
    circuit = lower(CASE.segment, 2)
    parts = [part.process for part in (*circuit.on_chip, *circuit.connections)]
    assert load["loaded"] == sorted(
        [*parts, "Feed", "PyToN3ConvAdapter", "NxToPyAdapter", "Record"]
    )
    assert (load["PARTITION"], load["BOARD"]) == ("testing", "board-1")
    assert len(journal("released")) == 1


def test_every_kind_of_process_runs_on_an_ethernet_host(standin):
    journal = standin()
    kinds = {"LIF", "LIFReset", "GradedVec", "ProdNeuron", "Dense", "DelayDense", "Sparse", "Conv"}

    def shows_all(case):
        circuit = lower(case.segment, 2)
        found = Counter(part.process for part in (*circuit.on_chip, *circuit.connections))
        return set(found) == kinds and found.total() < 40

    cases = (random_case(seed, steps=2, clouds=1, widest=4) for seed in range(2000))
    even = (
        case for case in cases if all(n == 1 or n % 2 == 0 for n in case.segment.periods.values())
    )
    case = next(filter(shows_all, even))
    assert_same(run(Board(host="board.invalid"), case).values, case.expected)
    assert journal("loaded")[0]["NXSDKHOST"] == "board.invalid"


@pytest.mark.parametrize(
    ("settings", "board", "message"),
    [
        ({"without_chip_model": ["GradedVec"]}, BOARD, r"no Loihi 2 model for y \(GradedVec\)"),
        ({"corrupts": True}, BOARD, "differs .* layer y of chain, step 0, row 0, neuron 0"),
        ({}, Board(partition="absent"), "cannot reach the board absent"),
    ],
)
def test_faults_end_in_one_line(standin, settings, board, message):
    standin(**settings)
    with pytest.raises(BackendError, match=message):
        run(board)


def test_a_stalled_board_times_out(standin):
    standin(stalls=True)
    with pytest.raises(BackendError, match="chain: Lava made no progress for 3 s"):
        run(replace(BOARD, time_limit_s=3))


@pytest.mark.parametrize("quantity", ["spike sum", "graded sum", "graded value", "current"])
def test_the_host_keeps_watch_where_an_overflow_is_possible(standin, quantity):
    standin()
    case = overflow_cases()[quantity]
    assert can_overflow(case.segment)
    program = program_of(replace(case, inputs={"x": 0 * case.inputs["x"]}))
    with closing(Loihi2Backend(program, BOARD)) as backend, pytest.raises(RangeError):
        backend.run(case.segment, case.inputs, 1)


def test_no_watch_is_needed_up_to_the_limits():
    assert not can_overflow(limits_case().segment)
    nodes = (
        Input("x", 1, graded=True, high=100_000),
        Fire("y", 1, (Synapse("x", weights([1])),), 0, weights([0]), current_decay=1),
    )
    assert not can_overflow(Segment("one step", 1, nodes, ("y",)))
    assert can_overflow(Segment("the current adds up", 2, nodes, ("y",)))


def test_measurement_in_the_documented_units(standin, tmp_path):
    journal = standin(chips_in_use=2, streaming_w=2.394)
    readings = measure(program_of(CASE), [TRACE, TRACE], replace(BOARD, chips=8), seconds=0.1)
    streaming, replay = readings.runs

    # A cloud takes 8 rows / 2 lanes × 2 steps. Two of eight chips draw 0.6 W when idle.
    assert readings.seconds("replay") == pytest.approx(8 * 5e-6)
    assert readings.energy_j("replay") == pytest.approx((0.6 + 0.5) * 8 * 5e-6)
    assert readings.energy_j("streaming") == pytest.approx((0.6 - 0.006) * 8 * 8e-3)
    assert replay.synaptic_ops_per_cloud == 6 * 100 * 8
    assert streaming.dynamic_w == pytest.approx(-0.006)
    assert ["streaming run drew 0.006 W less" in line for line in readings.warnings] == [True]

    # The first replay was too short for the meter, and no replay involves the host.
    assert all(run.steps * run.step_s >= 0.1 for run in readings.runs)
    assert ["Feed" in load["loaded"] for load in journal("loaded")] == [True, False, False]
    buffer = journal("first_frame")[0]
    later = np.reshape(buffer["replay_frames"], (2 * 4, 16)).T
    rows = np.tile(CASE.inputs["x"], (1, 2, 1))
    by_step = rows.reshape(2, 8, 2 * 4).swapaxes(0, 1).reshape(16, -1)
    np.testing.assert_array_equal([buffer["first_frame"], *later], [*by_step, by_step[0]])

    readings.save(path := tmp_path / "readings.json")
    assert Readings.load(path) == readings
    assert json.loads(path.read_text())["runs"][1]["power_samples_w"][:2] == [
        2.9 + 0.01,
        2.9 - 0.01,
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"corrupts": True}, "the board's result differs"),
        ({"has_meter": False}, "no usable power_samples_w"),
        ({"chips_in_use": 2}, "ran on 2 chips, but --board-chips is 1"),
    ],
)
def test_a_doubtful_measurement_is_refused(standin, settings, message):
    standin(**settings)
    with pytest.raises(BackendError, match=message):
        measure(program_of(CASE), [TRACE], replace(BOARD, chips=1), seconds=0.05)


@pytest.mark.parametrize("content", [None, "", "{}", '{"runs": 3}'])
def test_damaged_readings_are_refused(tmp_path, content):
    path = tmp_path / "readings.json"
    if content is not None:
        path.write_text(content)
    with pytest.raises(BackendError, match=r"readings\.json"):
        Readings.load(path)
