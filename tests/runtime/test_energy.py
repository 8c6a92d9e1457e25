"""The cost model against hand arithmetic, a slow recount, and Intel's published runs."""

from collections import Counter

import numpy as np
import pytest
from lava_support import chain_case, program_of
from mapped import changed, counted, estimated, homes, stored, unmapped
from random_graphs import random_case, weights

from p2s.hw_profiles import load_target
from p2s.program.circuit import Activity, lower
from p2s.program.core_map import Split
from p2s.program.graph import Fire, Input, Segment, Sum, Synapse
from p2s.program.mapping import map_program, pack_program
from p2s.program.reference import run_segment
from p2s.runtime.energy import host
from p2s.runtime.energy.events import Events
from p2s.runtime.energy.formula import segment_formula_j
from p2s.runtime.energy.host import HostCost, Rapl, measure_host
from p2s.runtime.energy.prices import Timing, core_s, dynamic_j

LOIHI2 = load_target("loihi2")


def walk(start, end, chip):
    """The links of one message, along X and then along Y."""

    def router(core):
        number, core = divmod(core, chip.cores)
        x, y = divmod(core // chip.cores_per_router, chip.mesh_height)
        return [number * chip.mesh_width + x, y]

    at, goal = router(start), router(end)
    for axis in (0, 1):
        while at != goal and at[axis] != goal[axis]:
            before = tuple(at)
            at[axis] += 1 if goal[axis] > at[axis] else -1
            yield axis, before, tuple(at)


@pytest.mark.parametrize("seed", range(40))
def test_events_equal_a_count_of_every_message(seed):
    case = random_case(seed, widest=12)
    mesh = {"cores": 11, "mesh_width": 3, "mesh_height": 2, "cores_per_router": 2}
    target = changed(core={"neurons": 7}, chip=mesh, time={"barrier_ns": 10.0})
    values = {case.segment.name: case.expected}
    rows = case.inputs[case.segment.inputs[0].name].shape[1]
    program = map_program(unmapped([case.segment], rows, target), [values])
    circuit, splits, sent, events = counted(program, values)

    column = {core: number for number, core in enumerate(events.places)}
    ops, arrivals, departures, spikes = np.zeros((4, *events.spikes.shape))
    pairs, with_zeros = Counter(), 0
    for name, split in splits.items():
        for core, train in zip(homes(split), sent[name].reshape(events.steps, -1).T, strict=True):
            spikes[:, column[core]] += train
            departures[:, column[core]] += train * (name in circuit.segment.outputs)
    for connection in circuit.connections:
        trains = sent[connection.source.name].reshape(events.steps, -1)
        nonzero, present = connection.matrix().toarray() != 0, stored(connection)
        receivers = homes(splits[connection.target.name])
        senders = (
            homes(splits[connection.source.name]) if connection.source.name in splits else None
        )
        with_zeros += trains.sum(axis=0) @ present.sum(axis=0)
        for core in np.unique(receivers):
            ops[:, column[core]] += trains @ nonzero[receivers == core].sum(axis=0)
            for neuron in np.flatnonzero(present[receivers == core].any(axis=0)):
                arrivals[:, column[core]] += trains[:, neuron]
                if senders is not None:
                    departures[:, column[senders[neuron]]] += trains[:, neuron]
                    pairs[senders[neuron], core] += trains[:, neuron].sum()
    links, hops = Counter(), [0, 0]
    for (start, end), messages in pairs.items():
        for link in walk(start, end, target.chip):
            links[link] += messages
            hops[link[0]] += messages

    np.testing.assert_array_equal(sum(events.ops.values()), ops)
    np.testing.assert_array_equal(events.spikes, spikes)
    np.testing.assert_array_equal(events.messages_in, arrivals)
    np.testing.assert_array_equal(events.messages_out, departures)
    assert [events.hops_x.sum(), events.hops_y.sum()] == hops
    assert events.ops_with_zeros == with_zeros
    assert max(links.values(), default=0) <= events.mesh_load.sum() + 1e-6 <= sum(hops) + 1e-5


def tiny():
    """Two rows. The first sends two spikes into five non-zero weights, and two neurons fire."""
    weight = weights([[2, 2, 2], [4, 0, 2], [-2, 2, 2]])
    nodes = (Input("x", 3), Fire("y", 3, (Synapse("x", weight),), 3, weights([0, 0, 0])))
    segment = Segment("tiny", 1, nodes, ("y",))
    return segment, run_segment(segment, {"x": np.array([[[1, 1, 0], [0, 0, 0]]], np.uint8)})


def test_a_tiny_case_by_hand():
    segment, values = tiny()
    estimate = estimated(pack_program(unmapped([segment], 2)), {"tiny": values})
    assert [estimate.count(f"synaptic_ops{kind}") for kind in ("", "_with_zeros")] == [5, 6]

    cost = estimate.cost(HostCost(1e-3))
    dynamic = (5 * 35.5 + 6 * 72.8 + 2 * 69.3 + (2 + 2) * 111) * 0.946e-12
    replay = (6 * 72.8 + 2 * 69.3) * 0.946e-12  # three input neurons for two steps, and two spikes
    link = 3 * (7.5e-3 + 6 * 1.3e-6)  # one more step to drain; three values in and three out
    assert cost.dynamic_j == pytest.approx(dynamic, rel=1e-9, abs=0)
    assert cost.chip_energy_j == pytest.approx(dynamic + replay + 0.23 * 4e-6, rel=1e-9, abs=0)
    assert cost.latency_s == pytest.approx(6e-6 + link + 1e-3)
    assert cost.system_energy_j == pytest.approx(dynamic + 0.23 * cost.latency_s + 15 * 1e-3)
    ethernet = estimate.cost(HostCost(1e-3, watts=40.0), link="ethernet")
    assert (ethernet.link_s, ethernet.host_j) == pytest.approx((3 * (230e-6 + 6 * 6.25e-9), 0.04))

    low, high = (estimate.cost(HostCost(1e-3), bound) for bound in ("low", "high"))
    assert low.chip_energy_j == pytest.approx(
        (dynamic + replay) * 0.486 / 0.946 + 0.178 * 4e-6, rel=1e-9, abs=0
    )
    assert high.dynamic_j == pytest.approx(dynamic + 5e-12 * (135 - 35.5 * 0.946), rel=1e-9, abs=0)
    assert high.static_j == pytest.approx(4e-6)


@pytest.mark.parametrize(
    ("cause", "costs", "step_ns"),
    [
        ("barrier", {}, [10_000] * 2),
        ("synapses", {"dense_op_ns": 1e4}, [2e4, 10_000]),
        ("neurons", {"update_ns": 3e4}, [3e4] * 2),
        ("mesh", {"mesh_link_ns": 1e4}, [10_000, 2e4]),
        ("chip links", {"chip_link_ns": 2e4}, [10_000, 4e4]),
    ],
)
def test_a_step_lasts_as_long_as_its_slowest_part(cause, costs, step_ns):
    segment, values = tiny()
    total = Sum("z", 1, (Synapse("y", weights([[2, 2, 2]])),))
    segment = Segment("tiny", 1, (*segment.nodes, total), ("z",))
    target = changed(core={"neurons": 1}, chip={"cores": 3}, time=costs)
    program = pack_program(unmapped([segment], 2, target))
    events = counted(program, {"tiny": run_segment(segment, values)})[3]
    timing = Timing(events, target, program.core_map.chips)
    assert timing.step_s * 1e9 == pytest.approx(step_ns)
    blame = timing.blame()
    assert max(blame, key=blame.get)[1] == cause
    assert sum(blame.values()) == pytest.approx(timing.step_s.sum())


def test_under_back_pressure_cores_that_are_fed_in_turn_work_in_turn():
    """One core holds both lanes of `y`, and each lane of `z` has a core of its own."""
    spread = Fire("z", 2, (Synapse("y", weights([[2], [2]])),), 9, weights([0, 0]))
    nodes = (Input("x", 1), Fire("y", 1, (Synapse("x", weights([[2]])),), 1, weights([0])), spread)
    segment = Segment("turns", 1, nodes, ("z",))
    circuit = lower(segment, 2)
    sent = Activity({"x": np.ones((1, 2, 1), np.uint8)}).sent(circuit)
    splits = {
        "y": Split((0, 2), (0, 1), np.array([[0]])),
        "z": Split((0, 1, 2), (0, 2), np.array([[1], [2]])),
    }
    events = Events(circuit, splits, sent, LOIHI2.chip)
    for share, step_s, cause in ((0.0, 2e-3, "synapses"), (1.0, 4e-3, "back pressure")):
        costs = {"back_pressure": share, "conv_op_ns": 1e6, "sparse_op_ns": 1e6}
        timing = Timing(events, changed(time=costs), chips=1)
        assert timing.blame() == {("y", cause): pytest.approx(step_s)}


def pilotnet_j(target):
    work = {"updates": 158_509, "spikes": 34_607, "messages": 34_607}
    return sum(dynamic_j(target.energy, ops={"conv": 2_269_710}, **work).values())


def test_pilotnet_is_reproduced():
    """Intel's run: 152.8 µs a step, and 1.094 mJ dynamic of 1.661 mJ for 16 steps."""
    step_s = max(core_s(LOIHI2.time, ops={"conv": 151_000}, updates=2160).values())
    assert step_s == pytest.approx(152.8e-6, rel=0.015)
    assert 16 * pilotnet_j(LOIHI2) == pytest.approx(1.094e-3, rel=0.001)
    total_j = 16 * (pilotnet_j(LOIHI2) + LOIHI2.energy.static_w * step_s)
    assert total_j == pytest.approx(1.661e-3, rel=0.01)
    assert 16 * pilotnet_j(LOIHI2.at("low")) == pytest.approx(0.562e-3, rel=0.001)


def test_the_autoencoder_is_missed_by_what_the_manual_says_and_lies_in_the_range():
    """Not fitted. The run: 40.6 µJ dynamic and 48.3 µs on 74 cores."""
    work = {"ops": {"dense": 3e5}, "updates": 1e4, "spikes": 2e4, "messages": 2e4}
    nominal, high = (sum(dynamic_j(t.energy, **work).values()) for t in (LOIHI2, LOIHI2.at("high")))
    assert nominal == pytest.approx(14.2e-6, rel=0.005)
    assert nominal < 40.6e-6 < high == pytest.approx(44.6e-6, rel=0.005)
    even = core_s(LOIHI2.time, ops={"dense": 3e5 / 74}, updates=1e4 / 74)
    assert max(even.values()) == pytest.approx(4.05e-6, rel=0.005)


def test_the_papers_formula_counts_dense_operations_times_the_firing_rate():
    segment, values = tiny()
    assert segment_formula_j(segment, values) * 1e12 == pytest.approx(2 * 3 * 0.9)


@pytest.fixture
def powercap(tmp_path, monkeypatch):
    """Two packages and a part of one. Returns a setter of their counters."""
    monkeypatch.setattr(host, "POWERCAP", tmp_path)
    zones = {"intel-rapl:0": "package-0", "intel-rapl:1": "package-1", "intel-rapl:0:0": "core"}

    def set_counters(*microjoules):
        for (zone, name), count in zip(zones.items(), microjoules, strict=True):
            (tmp_path / zone).mkdir(exist_ok=True)
            for file, text in ("name", name), ("energy_uj", count), ("max_energy_range_uj", 10**7):
                (tmp_path / zone / file).write_text(f"{text}\n")

    return set_counters


def test_rapl_adds_packages_only_and_survives_a_wrap(powercap):
    powercap(9_000_000, 0, 0)
    meter = Rapl()
    assert meter.joules() is None
    powercap(1_000_000, 500_000, 999)
    assert meter.joules() == pytest.approx(2.5)


def test_rapl_that_cannot_be_read_gives_no_figure(powercap, tmp_path):
    assert Rapl().joules() is None
    powercap(1, 1, 1)
    meter = Rapl()
    powercap(5, 5, 5)
    (tmp_path / "intel-rapl:1" / "energy_uj").unlink()
    assert meter.joules() is None


def test_the_hosts_power_is_its_energy_over_its_time(monkeypatch):
    case, clock = chain_case(), iter(np.arange(99) * 0.25)
    monkeypatch.setattr(host, "perf_counter", lambda: next(clock))
    monkeypatch.setattr(Rapl, "joules", lambda meter: 30.0)
    cost = measure_host(program_of(case), [case.inputs["x"]], {"chain": case.expected}, 2.0)
    assert cost == HostCost(0.25, 15.0)
