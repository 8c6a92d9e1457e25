"""Each of the chip's rules, at its limit and one past it."""

from dataclasses import replace

import numpy as np
import pytest
from random_graphs import limits_case, weights

from p2s.errors import TargetError
from p2s.hw_profiles import load_target
from p2s.program.arithmetic import Widths
from p2s.program.circuit import check_legal, find_faults, lower
from p2s.program.graph import Fire, Input, Pool, Segment, Synapse

LOIHI2 = load_target("loihi2")


def circuit(weight=(2, -2), exponent=0, bias=0, lanes=1, widths=None, **settings):
    synapse = Synapse("x", weights([weight, weight]), exponent)
    node = Fire("a", 2, (synapse,), **{"threshold": 5, **settings}, bias=weights([bias, 0]))
    return lower(Segment("s", 2, (Input("x", 2), node), ("a",), widths or Widths()), lanes)


def counter(**widths):
    nodes = (Input("x", 2), Pool("n", 2, "x", 4, "count"))
    return lower(Segment("s", 1, nodes, ("n",), Widths(**widths)), 1)


def rewired(base, **changes):
    return replace(base, connections=(replace(base.connections[0], **changes),))


def broken(subject, target=LOIHI2):
    return {fault.rule for fault in find_faults(subject, target)}


@pytest.mark.parametrize(
    ("rule", "setting", "legal", "illegal"),
    [
        ("weight_grid", "weight", (254, -256), (256, -256)),
        ("weight_grid", "weight", (0, -256), (0, -258)),
        ("weight_grid", "weight", (2, -2), (1, -1)),
        ("weight_grid", "weight", (255, 1), (256, 1)),
        ("weight_grid", "weight", (-255, -1), (-256, -1)),
        ("weight_exponent", "exponent", 7, 8),
        ("weight_exponent", "exponent", -8, -9),
        ("bias", "bias", 4095, 4096),
        ("bias", "bias", -4096, -4097),
        ("bias", "bias_exponent", 7, 8),
        ("threshold", "threshold", 131071, 131072),
        ("decay", "current_decay", 1, 0),
        ("widths", "widths", Widths(spike_sum=16), Widths(spike_sum=17)),
    ],
)
def test_limits(rule, setting, legal, illegal):
    assert broken(circuit(**{setting: legal})) == set()
    assert broken(circuit(**{setting: illegal})) == {rule}


def test_graded_values():
    assert broken(lower(limits_case().segment, 2)) == set()
    assert broken(counter(graded_sum=25)) == broken(counter(message=25)) == {"widths"}
    assert "graded_spikes" in broken(counter(), load_target("loihi1"))


def test_delays():
    assert broken(rewired(circuit(), process="DelayDense", delay=63)) == set()
    assert broken(rewired(circuit(), process="DelayDense", delay=np.array([[0, 64]]))) == {"delay"}
    assert broken(rewired(circuit(), delay=1)) == {"delay"}


def test_conv_has_no_exponent_and_no_sign_mode():
    assert broken(rewired(circuit(lanes=2), exponent=-1)) == {"weight_exponent"}
    assert broken(rewired(circuit(lanes=2), weight=weights([[1, 1], [1, 1]]))) == {"weight_grid"}


def test_reset_interval():
    base = circuit()
    odd = replace(base["a"], dynamics=replace(base["a"].dynamics, reset_interval=3))
    assert broken(replace(rewired(base, target=odd), populations=(base["x"], odd))) == {"reset"}


def test_shapes():
    assert broken(rewired(circuit(lanes=2), process="Dense")) == {"shape"}
    assert broken(rewired(circuit(), weight=weights([[2, 2, 2]]))) == {"shape"}


def test_wiring():
    base, counting = circuit(), counter()
    unclocked = tuple(part for part in counting.connections if part.source.role != "clock")
    backwards = replace(base.connections[0], source=base["a"], target=base["x"])
    for finding, faulty in {
        "nothing drives a": replace(base, connections=()),
        "leaves the circuit": rewired(base, source=circuit()["x"]),
        "synapses drive the input x": replace(base, connections=(*base.connections, backwards)),
        "lacks its second factor": replace(counting, connections=unclocked),
    }.items():
        assert broken(faulty) == {"wiring"}
        assert finding in find_faults(faulty, LOIHI2)[0].finding


def test_all_faults_are_collected_and_the_message_gives_value_and_limit():
    faulty = circuit(weight=(1, -1), exponent=9, bias=5000, threshold=1 << 17)
    assert broken(faulty) == {"weight_grid", "weight_exponent", "bias", "threshold"}
    with pytest.raises(TargetError, match=r"a: the bias 5000 is outside -4096…4095;.* and 1 more"):
        check_legal(faulty, LOIHI2)
