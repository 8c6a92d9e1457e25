import numpy as np
import pytest
import torch

from p2s.models import streamnet
from p2s.pointcloud.moments import _along_widest_axis, describe_patches


@pytest.mark.parametrize(
    ("size", "count", "radii"),
    [(500, 1, ()), (500, 16, (0.3,)), (501, 37, (0.1, 0.25, 0.9)), (9001, 131, (0.07, 0.2))],
)
def test_the_kernel_equals_the_definition(size, count, radii):
    points = np.random.default_rng(0).uniform(-0.6, 0.6, (2, size, 3)).astype(np.float32)
    exact = torch.tensor(points, dtype=torch.float64)
    expected = streamnet.describe_patches(exact, exact[:, :count], radii)
    found = describe_patches(points, points[:, :count], np.array(radii))
    np.testing.assert_allclose(found, expected, atol=2e-5)


def test_centres_that_coincide_have_one_place():
    centres = np.full((40, 3), -0.5, np.float32)
    assert not _along_widest_axis(centres, np.arange(40)).any()
