"""What the manual promises of the bundled StreamNet, through the whole tool."""

import numpy as np
import pytest
from mapped import changed, counted, homes

import p2s
from p2s.compiler import pipeline
from p2s.pointcloud.shapes import sample_shapes
from p2s.program.circuit import lower
from p2s.program.mapping import pack_program
from p2s.program.mapping.rates import node_rates
from p2s.report import profile


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("streamnet") / "model.p2s"
    p2s.compile("streamnet-modelnet40").save(path)
    return p2s.load(path)


def test_real_shapes_take_at_most_850_microjoules_on_one_chip(program, data):
    record = profile(program, data / "native" / "modelnet_off", limit=8).record()
    assert record["chips"] == 1
    assert record["chip_energy_j"] <= 0.85e-3 < record["system_energy_j"]
    assert record["packed"]["chip_energy_j"] <= 0.85e-3


def test_energy_and_time_equal_a_sum_by_hand_at_the_nominal_costs(program):
    """From the whole weight matrices and the published costs, with none of the cost model."""
    cloud = sample_shapes()["chair"]
    with p2s.Session(program) as session:
        circuit, splits, sent, _ = counted(program, session.trace(cloud).values)
    trains = {name: each.reshape(len(each), -1).astype(float) for name, each in sent.items()}
    neurons = np.bincount(np.concatenate([homes(split) for split in splits.values()]))
    ops, picojoules = np.zeros((circuit.steps(1024), len(neurons))), 0.0
    for connection in circuit.connections:
        present, cores = connection.matrix() != 0, homes(splits[connection.target.name])
        received = trains[connection.source.name] @ present.T.astype(float)
        np.add.at(ops.T, cores, received.T)
        op_pj = {"Dense": 35.5, "Sparse": 33.6, "Conv": 24.0}[connection.process]
        picojoules += received.sum() * op_pj
    picojoules += sum(72.8 * train.size + 69.3 * train.sum() for train in trains.values())
    seconds = 1e-9 * np.maximum(ops.max(axis=1), max(4 * neurons.max(), 2000)).sum()

    record = profile(program, cloud).record()
    picojoules += 111 * record["messages"] + 3.6 * record["hops"]  # a hop costs 3.0 or 4.2
    assert record["synaptic_ops"] == ops.sum()
    assert record["chip_time_s"] == pytest.approx(seconds, rel=1e-3)
    assert record["chip_energy_j"] == pytest.approx(0.946e-12 * picojoules + 0.23 * seconds, 2e-3)


def test_the_map_beats_one_packed_lane_twice_over(program):
    report = profile(program, limit=3)
    ours, naive = report.record(), profile(pack_program(program, one_lane=True), limit=3).record()
    for energy, time in (("chip_energy_j", "chip_time_s"), ("system_energy_j", "latency_s")):
        assert naive[energy] * naive[time] >= 2 * ours[energy] * ours[time]
    assert [cloud.rates.std() > 0 for cloud in report.clouds] == [True] * 3


def test_every_calibration_cloud_reaches_the_mapper(monkeypatch):
    clouds = np.random.default_rng(0).normal(size=(6, 1024, 3)) * [1, 0.5, 0.1]
    monkeypatch.setattr(
        pipeline, "map_program", lambda program, traces, **_: (program, node_rates(traces))
    )
    program, rates = p2s.compile("streamnet-tiny-modelnet40", calibrate=list(clouds))
    (segment,) = (stage.segment for stage in program.chip_stages)
    name = segment.inputs[0].name
    with p2s.Session(program) as session:
        spikes = [session.trace(cloud).values[segment.name][name] for cloud in clouds]
    np.testing.assert_allclose(rates[segment.name][name].chance, np.mean(spikes, axis=(0, 1, 2)))


def test_a_chip_with_four_bit_weights_needs_no_code():
    grid = {"weight_min": -8, "weight_max": 7, "weight_step": 1, "weight_unsigned_max": 15}
    target = changed(arithmetic={"weight_bits": 4, **grid})
    (stage,) = p2s.compile("streamnet-tiny-modelnet40", target, optimize="cores").chip_stages
    circuit = lower(stage.segment, stage.lanes)
    assert any(population.role == "clock" for population in circuit.populations)
    assert max(abs(connection.weight).max() for connection in circuit.connections) <= 15
