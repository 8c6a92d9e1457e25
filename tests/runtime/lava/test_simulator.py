"""The reference operators, the fast engine and stock Lava give the same values."""

import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from lava_support import assert_same, chain_case, lava_processes
from random_graphs import Case, limits_case, overflow_cases, random_case, random_inputs, weights

from p2s.errors import BackendError, RangeError, TargetError
from p2s.program.circuit import Activity, clocks, lane_choices, lower
from p2s.program.graph import Fire, Input, Pool, Segment, Sum, Synapse
from p2s.runtime.backend import count_messages
from p2s.runtime.fast import FastBackend
from p2s.runtime.lava import INSTALL_COMMAND, LavaBackend, circuit_backend, simulator

PROCESS_STEPS = 1500
"""Circuits that would take more of these get more lanes, to keep the tests short."""


class SeesEverything(LavaBackend):
    """Also records relays, counters and clocks, and takes each segment's lanes from a test."""

    def __init__(self):
        self.chosen = {}
        super().__init__(self.chosen)

    def _probes(self, circuit):
        return [population.name for population in circuit.on_chip]


@pytest.fixture(scope="module")
def lava():
    with closing(SeesEverything()) as backend:
        yield backend


def check(lava, case, lanes):
    """All values on the three back ends, and then each message of a repeating stream."""
    segment, expected = case.segment, case.expected
    lava.chosen[segment.name] = lanes
    for backend in (FastBackend(), lava):
        run = backend.run(segment, case.inputs, case.clouds, trace=True)
        assert run.values.keys() == expected.keys()
        assert_same(run.values, expected)
        assert_same(run.messages, count_messages(expected, case.clouds))

    circuit = lava.circuit(segment, 0)
    assert circuit.lanes == lanes
    period = circuit.steps(circuit.rows_of(case.inputs))
    settling = max(population.lag for population in circuit.populations)
    steps = period * (1 + -(-settling // period))
    recorded = lava.record(circuit, circuit.scatter(case.inputs, period), steps)
    sent = Activity(case.inputs).sent(circuit)
    for name, messages in recorded.items():
        np.testing.assert_array_equal(messages[-period:] != 0, sent[name].reshape(period, -1), name)
    return circuit


@pytest.mark.parametrize("seed", range(18))
def test_random_graphs(lava, seed):
    case = random_case(seed, clouds=1 + seed % 2, nodes=3 + seed % 4)
    choices = lane_choices(case.segment, 48)
    for lanes in choices[seed % 3 :]:
        circuit = lower(case.segment, lanes)
        if circuit.processes * circuit.steps_to_drain(circuit.rows_of(case.inputs)) < PROCESS_STEPS:
            break
    check(lava, case, lanes)


@pytest.mark.parametrize("lanes", [1, 3])
def test_values_at_the_bit_limits(lava, lanes):
    check(lava, limits_case(), lanes)


def neurons(name, source, weight, bias, delay=None):
    return Fire(name, len(bias), (Synapse(source, weights(weight), delay=delay),), 4, weights(bias))


@pytest.mark.parametrize("lanes", [1, 3, 6])
def test_pools_of_pools_ignore_the_spikes_of_padding_and_idle_slots(lava, lanes):
    nodes = (
        Input("x", 2),
        neurons("eager", "x", [[-8, 0], [2, -6]], [3, 2]),
        Pool("any", 2, "eager", 3, "any"),
        neurons("restless", "any", [[-4, 2], [0, -6]], [5, 5]),
        Pool("count", 2, "restless", 4, "count"),
    )
    segment = Segment("pools", 3, nodes, ("count",))
    case = Case(segment, random_inputs(segment, 24), 2)
    assert len(np.unique(case.expected["count"])) > 2
    check(lava, case, lanes)


def test_a_loop_longer_than_the_longest_delay(lava):
    nodes = (Input("x", 8, period=70), Pool("count", 8, "x", 2, "count"))
    segment = Segment("long", 1, nodes, ("count",))
    circuit = check(lava, Case(segment, random_inputs(segment, 140)), 1)
    assert max(connection.delay for connection in circuit.connections) == 63


@pytest.mark.parametrize("lanes", [1, 2])
def test_delays_take_nothing_into_the_next_row(lava, lanes):
    delay = np.array([[0, 1], [3, 9]])
    nodes = (
        Input("x", 2),
        neurons("always", "x", [-4, 2], [5, 5]),
        Sum("graded", 2, (Synapse("always", weights([[2, 4], [6, 8]]), -1, delay),)),
        Sum("late", 2, (Synapse("graded", weights([3, 5]), delay=np.array([2])),)),
    )
    segment = Segment("delays", 4, nodes, ("late",))
    check(lava, Case(segment, random_inputs(segment, 4)), lanes)


@pytest.mark.parametrize(("steps", "delay"), [(2, 0), (3, 1)])
def test_latches_in_place_of_a_tick_for_each_step(lava, monkeypatch, steps, delay):
    """Long rows have them. Without padding, one is set on the very step that clears it."""
    monkeypatch.setattr(clocks, "MAX_TICKS", 1)
    nodes = (
        Input("x", 3),
        Pool("count", 3, "x", 2, "count"),
        neurons("eager", "count", [-2, -2, 2], [5, 4, 1]),
        neurons("late", "eager", [6, 6, 6], [0, 0, 0], np.array([delay])),
        Pool("any", 3, "late", 2, "any"),
    )
    segment = Segment("latches", steps, nodes, ("any",))
    circuit = check(lava, Case(segment, random_inputs(segment, 8)), 1)
    assert [part.role for part in circuit.on_chip].count("latch") == 2 + delay


def test_unconnected_parts_and_an_input_that_is_an_output(lava):
    nodes = (Input("x", 2), Input("unused", 1), Input("z", 2), neurons("a", "x", [6, 6], [0, 0]))
    segment = Segment("parts", 1, (*nodes, Pool("b", 2, "z", 1, "count")), ("a", "b", "x"))
    check(lava, Case(segment, random_inputs(segment, 4)), 2)


def test_a_cloud_gives_the_same_alone_in_a_batch_and_after_others(monkeypatch):
    case = chain_case(rows=22)
    monkeypatch.setattr(circuit_backend, "PASS_VALUES", 150)
    with closing(LavaBackend(lanes=4)) as lava:
        for rows in (slice(0, 22), slice(20, 22), slice(0, 0), slice(4, 10)):
            run = lava.run(case.segment, {"x": case.inputs["x"][:, rows]}, 1)
            assert_same(run.values, {"y": case.expected["y"][:, rows.start // 2 : rows.stop // 2]})
            assert list(run.values) == ["y"]
            assert len(lava_processes()) > 2


@pytest.mark.parametrize("quantity", overflow_cases())
def test_an_overflow_is_an_error_here_too(lava, quantity):
    case = overflow_cases()[quantity]
    with pytest.raises(RangeError, match="x: " if quantity == "input" else "culprit: "):
        lava.run(case.segment, case.inputs, 1)


def test_weights_that_lava_would_round_are_refused():
    segment = Segment("s", 1, (Input("x", 2), neurons("a", "x", [3, -2], [0, 0])), ("a",))
    with closing(LavaBackend()) as lava, pytest.raises(BackendError, match="weight 3 of x → a"):
        lava.run(segment, random_inputs(segment, 1), 1)
    with closing(LavaBackend(3)) as lava, pytest.raises(TargetError, match="3 lanes"):
        lava.run(chain_case().segment, chain_case().inputs, 1)


def test_stock_conv_of_128_channels_and_a_flattened_port():
    """The chip's own graph, which the other tests simulate with `Sparse`. Both break on NumPy 2."""
    rng = np.random.default_rng(0)
    nodes = (
        Input("x", 128, graded=True, low=-9, high=9),
        Sum("narrow", 3, (Synapse("x", weights(2 * rng.integers(-9, 9, (3, 128))), -2),)),
        neurons("wide", "narrow", 2 * rng.integers(-9, 9, (130, 3)), [0] * 130),
        Pool("count", 130, "wide", 3, "count"),
    )
    segment = Segment("conv", 1, nodes, ("count",))
    case = Case(segment, random_inputs(segment, 6))
    assert [part.process for part in lower(segment, 3).connections].count("Conv") == 2
    for conv in (True, False):
        with closing(LavaBackend(3, conv=conv)) as lava:
            assert_same(lava.run(segment, case.inputs, 1, trace=True).values, case.expected)


def test_more_segments_than_stay_loaded(monkeypatch):
    monkeypatch.setattr(simulator, "MAX_LOADED_PROCESSES", 12)
    cases = [chain_case(f"segment{index}", width=3 + index) for index in range(3)]
    with closing(LavaBackend(2)) as lava:
        usage = []
        for _ in range(3):
            for case in cases:
                assert_same(lava.run(case.segment, case.inputs, 1).values, case.expected)
            _, worker, *actors = lava_processes()[:20]
            usage.append((worker.num_fds(), len(actors), min(actor.pid for actor in actors)))
    assert usage[1] == usage[2]
    assert usage[0][1:] == usage[1][1:]  # and the first segment never had to go


def test_the_lanes_chosen_for_speed():
    wide = chain_case(rows=2, width=512).segment
    assert simulator.fastest_lanes(wide, 2) == 2
    assert (
        4
        <= simulator.fastest_lanes(wide, 4096)
        < simulator.fastest_lanes(chain_case().segment, 4096)
    )
    with closing(LavaBackend({"chain": 4096})) as lava:
        assert lava.circuit(wide, 4096).synapses <= simulator.MAX_CIRCUIT_SYNAPSES
        assert lava.circuit(replace(chain_case().segment), 2).lanes == 4096


def test_without_lava_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "lava", None)
    monkeypatch.delitem(sys.modules, "lava.magma", raising=False)
    with pytest.raises(BackendError) as error:
        LavaBackend()
    assert INSTALL_COMMAND in str(error.value)


def test_the_caller_never_imports_lava():
    script = (
        "import sys, p2s.runtime.lava as m; m.LavaBackend(); print('lava.magma' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
