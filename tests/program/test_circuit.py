"""Lowering, without Lava. tests/runtime/lava runs the circuits."""

from collections import Counter

import numpy as np
import pytest
from random_graphs import random_case, random_inputs, weights

from p2s.errors import TargetError
from p2s.hw_profiles import load_target
from p2s.program.circuit import Activity, find_faults, lane_choices, lane_ladder, lower
from p2s.program.graph import Fire, Input, Pool, Segment, Sum, Synapse

FULL = weights([[2, -4, 6], [8, 2, -2], [4, 4, 2]])
SAME = weights([1, 1, 1])


def fire(name, *synapses):
    return Fire(name, 3, synapses, 3, weights([4, 0, -1]))


def segment(*nodes, steps=1):
    return Segment("s", steps, (Input("x", 3), *nodes), (nodes[-1].name,))


def pools(*runs):
    names = ["x", *(f"pool{index}" for index in range(len(runs)))]
    return segment(*map(Pool, names[1:], [3] * len(runs), names, runs, ["any"] * len(runs)))


def roles(circuit):
    return Counter(part.role for part in circuit.on_chip if part.role != "layer")


@pytest.mark.parametrize("seed", range(60))
def test_random_circuits_are_legal_and_send_the_logical_messages(seed):
    case, target = random_case(seed), load_target("loihi2")
    activity, expected = Activity(case.inputs), case.expected
    for lanes in lane_choices(case.segment, 24)[:6]:
        circuit = lower(case.segment, lanes)
        assert not find_faults(circuit, target)
        rows, sent = circuit.rows_of(case.inputs), activity.sent(circuit)
        for name, value in expected.items():
            step, lane = circuit.locate(name, rows)
            assert step.max() < circuit.steps(rows) + circuit.latency
            np.testing.assert_array_equal(sent[name][step % circuit.steps(rows), lane], value != 0)
        for name, afresh in Activity(case.inputs).sent(circuit).items():
            np.testing.assert_array_equal(sent[name], afresh)
        for connection in circuit.connections:
            by_neuron = np.tile(connection.fan_out(), connection.source.lanes)
            np.testing.assert_array_equal(connection.matrix().getnnz(axis=0), by_neuron)


def test_lanes_divide_each_pool_or_hold_whole_ones():
    assert lane_choices(segment(fire("a", Synapse("x", FULL))), 5) == [1, 2, 3, 4, 5]
    assert lane_choices(pools(6, 4), 50) == [1, 2, 3, 6, 12, 24, 48]
    assert lane_ladder(pools(24), 24 * 16) == [1, 2, 4, 8, 12, 24, 48, 96, 192, 384]
    with pytest.raises(TargetError, match=r"cannot run in 4 lanes; use one of \[2, 3, 6\]"):
        lower(pools(6, 4), 4)


def test_a_window_is_limited_by_its_clock():
    assert lane_choices(pools(4095))[0] == 1
    assert lane_choices(pools(4096))[0] == 2
    assert lane_choices(pools(512, 256))[0] == 1
    assert lane_choices(pools(512, 512))[0] == 2
    assert lane_choices(pools(8209)) == []
    for fitting in (lower(pools(4095), 1), lower(pools(512, 256), 1), lower(pools(16384), 8192)):
        assert not find_faults(fitting, load_target("loihi2"))


@pytest.mark.parametrize(("steps", "interval"), [(1, None), (2, 2), (3, 4), (4, 4), (5, 8)])
def test_resets_come_at_powers_of_two_and_one_step_needs_none(steps, interval):
    circuit = lower(segment(fire("a", Synapse("x", FULL)), steps=steps), 1)
    assert circuit["a"].dynamics.reset_interval == interval
    assert circuit.steps(rows=10) == 10 * (interval or 1)


def test_padding_and_idle_lanes_are_counted():
    """With no input, the bias fires the first neuron on every step, wanted or not."""
    chain = segment(fire("a", Synapse("x", FULL)), steps=3)
    sent = Activity({"x": np.zeros((3, 5, 3), np.uint8)}).sent(lower(chain, 2))
    np.testing.assert_array_equal(sent["a"].sum(axis=0), [[12, 0, 0], [12, 0, 0]])


def test_shortcuts_share_relays_and_inputs_need_none():
    nodes = (
        Input("late", 3),
        Sum("stream", 3, (Synapse("x", FULL),)),
        fire("a", Synapse("stream", SAME)),
        fire("b", Synapse("a", FULL), Synapse("stream", SAME)),
        fire("c", Synapse("b", FULL), Synapse("stream", SAME), Synapse("late", FULL)),
    )
    circuit = lower(segment(*nodes), 4)
    assert roles(circuit) == {"relay": 2}
    assert (circuit["late"].lag, circuit["c"].lag, circuit.latency) == (3, 4, 4)


@pytest.mark.parametrize(
    ("weight", "exponent", "lanes", "processes"),
    [
        (FULL, -1, 1, ["Dense"]),
        (FULL, 0, 4, ["Conv"]),
        (FULL, -1, 4, ["Conv", "Sparse"]),
        (abs(FULL) + 1, 0, 4, ["Sparse"]),
        (np.diag(SAME), -1, 4, ["Sparse"]),
    ],
)
def test_conv_gets_only_what_it_can_do(weight, exponent, lanes, processes):
    circuit = lower(segment(fire("a", Synapse("x", weight, exponent))), lanes)
    assert [connection.process for connection in circuit.connections] == processes


def test_a_pool_across_lanes_needs_no_clock():
    assert roles(lower(pools(4), 8)) == {}
    assert roles(lower(pools(4), 2)) == {"window": 1, "carry": 1, "clock": 1}


def test_a_long_row_needs_no_larger_clock():
    delayed = fire("b", Synapse("a", FULL, delay=np.array([[0, 30, 62]])))
    circuit = lower(segment(fire("a", Synapse("x", FULL)), delayed, steps=3000), 1)
    assert [part.size for part in circuit.on_chip if part.keeps_time] == [2, 1]
    assert not find_faults(circuit, load_target("loihi2"))


def test_helpers_keep_clear_of_the_models_names():
    nodes = (fire("a", Synapse("x", FULL, -1)), fire("a/partial", Synapse("a", FULL)))
    circuit = lower(segment(*nodes), 2)
    assert [part.name for part in circuit.on_chip] == ["a", "a/partial2", "a/partial"]


def test_gather_undoes_scatter():
    chain = pools(3)
    inputs, circuit = random_inputs(chain, rows=9), lower(chain, 6)
    frames = circuit.scatter(inputs, circuit.steps_to_drain(9))
    np.testing.assert_array_equal(circuit.gather("x", frames["x"], 9), inputs["x"])
    assert frames["x"].sum() == inputs["x"].sum()
