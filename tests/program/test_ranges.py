import itertools

import numpy as np
import pytest
from random_graphs import random_case, weights

from p2s.program.graph import Input, Segment, Sum, Synapse
from p2s.program.ranges import Range, node_ranges, sum_range


@pytest.mark.parametrize("seed", range(30))
def test_every_value_lies_in_its_range(seed):
    case = random_case(seed)
    values = case.expected
    for name, (low, high) in node_ranges(case.segment).items():
        assert low <= values[name].min() <= values[name].max() <= high


def test_the_range_of_a_sum_is_reached():
    weight = weights(np.random.default_rng(0).integers(-256, 255, (3, 6)))
    sums = np.array(list(itertools.product((-5, 9), repeat=6))) @ weight.T
    assert sum_range(weight, Range(-5, 9)) == (sums.min(), sums.max())


def test_two_spikes_add_up_to_two():
    same = (Synapse("a", weights([2]), -1), Synapse("b", weights([1])))
    segment = Segment("s", 1, (Input("a", 1), Input("b", 1), Sum("add", 1, same)), ("add",))
    assert node_ranges(segment)["add"] == (0, 2)
