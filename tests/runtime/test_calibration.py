import pytest

from p2s.errors import TargetError
from p2s.hw_profiles import load_target
from p2s.runtime.energy.calibration import Measurement, calibrate
from p2s.runtime.lava.readings import CoreActivity, Reading

STEPS = 1000


def measurement(ops, neurons, *, dearer=2.0, idle_w=4.0):
    """From a board of eight chips with slower cores, a slower link and `dearer` events."""
    step_s = max(ops * 1.5e-9, neurons * 10e-9, 1e-6)
    step_j = dearer * 0.946e-12 * (ops * 24.0 + neurons * 72.8 + 10 * 69.3 + 20 * 111.0)
    counts = {
        "synaptic_ops": ops,
        "dendrite_updates": 2 * neurons,
        "spikes_in": 20,
        "spikes_out": 10,
    }
    core = CoreActivity(chip=0, core=0, **{key: count * STEPS for key, count in counts.items()})
    common = {"segment": "s", "lanes": 1, "steps": STEPS, "clouds": 10, "idle_w": idle_w}
    common |= {"board_chips": 8, "cores": (core,), "power_samples_w": (idle_w + step_j / step_s,)}
    runs = (
        Reading(mode="replay", step_s=step_s, **common),
        Reading(mode="streaming", step_s=step_s + 3 * (7.5e-3 + 100 * 1.3e-6), **common),
    )
    return Measurement(
        program="p",
        target="loihi2",
        board="bench",
        runs=runs,
        profile=load_target("loihi2"),
        op_shares={"s": {"dense": 0.0, "sparse": 0.0, "conv": 1.0}},
        port_values={"s": 100},
    )


def test_a_boards_costs_are_recovered_from_runs_that_each_show_one():
    target, _ = calibrate([measurement(50_000, 100), measurement(10, 4000), measurement(10, 10)])
    time = target.time
    assert (time.conv_op_ns, time.update_ns, time.barrier_ns) == pytest.approx((1.5, 10, 1000))
    assert (target.energy.scale, target.energy.static_w) == pytest.approx((2 * 0.946, 0.5))
    assert target.embedded.value_ns == pytest.approx(3 * 1300)
    assert target.provenance["energy.scale"].source == "Fitted to 3 run(s) on bench"
    assert time.multichip_barrier_ns == 10_000


def test_the_range_is_that_of_the_runs():
    target, _ = calibrate([measurement(50_000, 100, dearer=each) for each in (1.0, 4.0)])
    scales = [each.energy.scale for each in (target.at("low"), target, target.at("high"))]
    assert scales == pytest.approx([0.946, 2 * 0.946, 4 * 0.946])
    assert target.at("high").energy.conv_op_pj == 24


def test_negative_dynamic_power_is_not_fitted():
    target, factors = calibrate([measurement(50_000, 100, dearer=-0.1)])
    assert "energy.scale" not in factors
    assert (target.energy.scale, target.energy.worst_op_pj) == (0.946, 135)


@pytest.mark.parametrize("damage", [{"runs": ()}, {"op_shares": {}}, {"port_values": {}}])
def test_incomplete_readings_are_refused(damage):
    with pytest.raises(TargetError, match="the readings"):
        calibrate([measurement(10, 10).model_copy(update=damage)])
