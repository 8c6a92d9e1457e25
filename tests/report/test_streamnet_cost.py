"""What the manual promises of the bundled StreamNet, through the whole tool."""

import numpy as np
import pytest

import p2s
from p2s.compiler import pipeline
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
