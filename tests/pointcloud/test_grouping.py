import numpy as np
import pytest
import torch

from p2s.errors import ProgramError
from p2s.models.geometry import farthest_points, gather, nearest
from p2s.models.spikenet.encoder import EPSILON, GAM, Level
from p2s.pointcloud.grouping import group_affine, group_rows


@pytest.mark.parametrize("shape", [(2, 40, 5), (3, 2, 40, 16), (1, 1, 40, 37)])
def test_the_kernel_equals_the_module(shape):
    torch.manual_seed(0)
    module = GAM(shape[-1], centres=9, neighbours=6).requires_grad_(False)
    module.scale.normal_(), module.shift.normal_()
    points, features = torch.randn(*shape[-3:-1], 3), 3 + torch.randn(shape)
    chosen = farthest_points(points, 9)
    near = nearest(points, gather(points, chosen), 6)
    arrays = (each.numpy() for each in (features, chosen, near, module.scale, module.shift))
    expected = module(Level(points, features)).features
    np.testing.assert_allclose(group_affine(*arrays, epsilon=EPSILON), expected, atol=1e-5)


@pytest.mark.parametrize(("index", "width"), [(4, 2), (-1, 2), (0, 3)])
def test_groups_must_fit_the_features(index, width):
    features, near = np.zeros((1, 4, 2), np.float32), np.full((1, 1, 2), index)
    with pytest.raises(ProgramError, match="do not fit"):
        group_affine(features, near[..., 0], near, np.ones(width), np.ones(width), epsilon=1e-5)


@pytest.mark.parametrize(("first", "size"), [(0, 1), (2, 9), (11, 13), (23, 1)])
def test_any_run_of_rows_is_that_of_the_whole(first, size):
    rng = np.random.default_rng(first)
    features, near = rng.normal(size=(2, 2, 9, 5)), rng.integers(9, size=(2, 4, 3))
    arrays = features, near[..., 0], near, *rng.normal(size=(2, 5))
    rows = group_rows(*arrays, epsilon=EPSILON)
    rows.fill(part := rows.room(size), first)
    whole = group_affine(*arrays, epsilon=EPSILON).reshape(2, 24, 10)
    np.testing.assert_array_equal(part, whole[:, first : first + size])
