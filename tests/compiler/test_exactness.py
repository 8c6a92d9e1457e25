"""Where a model's numbers lie on a grid, its program gives the very same output."""

import numpy as np
import pytest
import torch
from random_modules import RandomModule, eighths, on_grid
from torch import nn

import p2s
from p2s.errors import CompileError
from p2s.models import IF

fire = IF()


class Written(nn.Module):
    """Two linear layers on the grid, used as `code` says."""

    def __init__(self, code):
        super().__init__()
        torch.manual_seed(0)
        self.code, self.first, self.second = code, *(on_grid(nn.Linear(8, 8)) for _ in range(2))

    def forward(self, values):
        return self.code(self.first, self.second, fire(values))


def assert_exact(module, shape):
    program = p2s.compile(module, example=2 * eighths(*shape))
    values = 2 * eighths(*shape)
    with p2s.Session(program) as session:
        scores = session.run(values).scores
    assert program.chip_stages and scores.std() > 0
    np.testing.assert_array_equal(scores, module(values).detach())
    return program


@pytest.mark.parametrize("seed", [0, 2, 5, 13, 20])
def test_random_modules(seed):
    module = RandomModule(seed)
    assert_exact(module, module.shape)


@pytest.mark.parametrize("steps", [1, 4])
def test_a_huge_bias_costs_the_other_neurons_nothing(steps):
    def code(first, second, spikes):
        stream = first(spikes) + torch.tensor([-500.0, 300, 0, 0, 0, 0, 0, 0])
        masked = second(fire(stream)) + torch.tensor([0, 0, -1e9, 1e9, 0, 0, 0, 0])
        return fire(stream + second(fire(masked)))

    assert_exact(Written(code), (steps, 2, 16, 8))


def test_weights_of_plus_and_minus_one_survive_the_even_mantissas():
    module = Written(lambda first, second, spikes: first(spikes))
    module.first.weight.data.sign_()
    assert_exact(module, (2, 2, 4, 8))


def with_pooled_context(first, second, spikes):
    return fire(first(spikes) + second(fire(first(spikes)).sum(2, keepdim=True)))


def with_infinite_mask(first, second, spikes):
    return fire(first(spikes) + torch.tensor([0.0] * 7 + [-torch.inf]))


def with_pooling_indices(first, second, spikes):
    rows_last = fire(first(spikes)).flatten(0, 1).transpose(1, 2)
    return sum(nn.functional.max_pool1d(rows_last, 4, return_indices=True))


@pytest.mark.parametrize("code", [with_pooled_context, with_infinite_mask, with_pooling_indices])
def test_work_that_is_shared_with_the_host(code):
    assert_exact(Written(code), (4, 4, 4, 8))


def test_dropout_that_ignores_evaluation_mode_is_refused():
    module = Written(lambda first, second, spikes: nn.functional.dropout(first(spikes), 0.01))
    with pytest.raises(CompileError, match=r"draws random numbers.*training=self\.training"):
        p2s.compile(module, example=eighths(2, 4, 8).bfloat16())


def test_neighbours_are_pooled_on_the_chip_wherever_their_axis_lies():
    def as_in_pointnet2(first, second, spikes):
        mixed = first(spikes).permute(0, 1, 4, 3, 2)  # [T, B, C, neighbours, centres]
        return second(fire(mixed).max(3)[0].max(3)[0])

    program = assert_exact(Written(as_in_pointnet2), (2, 3, 3, 3, 8))
    assert len(program.chip_stages) == 1
