"""Hand-worked cases. The property tests hold the reference against Lava itself."""

import numpy as np
import pytest

from p2s.errors import ProgramError
from p2s.program.arithmetic import decay, shift
from p2s.program.graph import Fire, Input, Pool, Segment, Sum, Synapse
from p2s.program.reference import run_segment


def weights(*values):
    return np.array(values, np.int16)


def one_neuron(inputs, **settings):
    source = Input("in", 1, True, -1000, 1000)
    neuron = Fire("out", 1, (Synapse("in", weights(1)),), bias=weights(0), **settings)
    segment = Segment("s", len(inputs), (source, neuron), ("out",))
    return run_segment(segment, {"in": np.reshape(inputs, (-1, 1, 1))})["out"].ravel().tolist()


def test_a_neuron_fires_above_its_threshold_and_resets_to_zero():
    assert one_neuron([10, 1, 10, 25, 10], threshold=10) == [0, 1, 0, 1, 0]


def test_a_negative_voltage_is_kept():
    assert one_neuron([-20, 30, 1], threshold=10) == [0, 0, 1]


def test_decay_rounds_towards_zero_and_a_shift_rounds_down():
    assert decay(np.array([-3, 3]), 2048).tolist() == [-1, 1]
    assert shift(np.array([-3, 3]), -1).tolist() == [-2, 1]


def test_nothing_arrives_from_before_the_row_began():
    late = Synapse("in", weights(2, 3), delay=np.array([0, 2]))
    segment = Segment("s", 3, (Input("in", 2), Sum("out", 2, (late,))), ("out",))
    sums = run_segment(segment, {"in": np.ones((3, 1, 2), np.uint8)})["out"]
    assert sums[:, 0].tolist() == [[2, 0], [2, 0], [2, 3]]


@pytest.mark.parametrize(
    ("node", "words"),
    [
        (Input("in", 2), "named twice"),
        (Sum("out", 2, (Synapse("later", weights(1, 1)),)), "sources that come before"),
        (Sum("out", 3, (Synapse("in", weights(1, 1, 1)),)), "weights of shape"),
        (Sum("out", 2, (Synapse("in", weights(1, 1), delay=np.array([-1])),)), "invalid delays"),
        (Sum("out", 2, tuple(Synapse(s, weights(1, 1)) for s in ("in", "any"))), "numbers of rows"),
        (Fire("out", 2, (Synapse("in", weights(1, 1)),), 0, weights(0)), "bias"),
        (Pool("out", 3, "in", 2, "any"), "its own width"),
    ],
)
def test_a_malformed_node_is_refused(node, words):
    with pytest.raises(ProgramError, match=words):
        Segment("s", 1, (Input("in", 2), Pool("any", 2, "in", 2, "any"), node), ("any",))
