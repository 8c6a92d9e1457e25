import pytest
import torch

from p2s.pointcloud.preprocess import Preprocessing
from p2s.training.augment import augment, visible
from p2s.training.recipe import Augment


@pytest.fixture
def spheres():
    torch.manual_seed(0)
    return torch.nn.functional.normalize(torch.randn(6, 1024, 3), dim=-1)


def test_the_defaults_change_nothing(spheres):
    assert torch.equal(augment(spheres, torch.eye(6), Augment(), Preprocessing())[0], spheres)


@pytest.mark.parametrize("rotate", ["quarter", "vertical"])
def test_turning_keeps_heights_and_distances(spheres, rotate):
    turned, _ = augment(spheres, torch.eye(6), Augment(rotate=rotate), Preprocessing())
    assert torch.equal(turned[..., 2], spheres[..., 2]) and not torch.allclose(turned, spheres)
    torch.testing.assert_close(turned @ turned.mT, spheres @ spheres.mT)


def test_normals_and_heights_follow_the_surface(spheres):
    normal = spheres[:, :1]
    planes = spheres - (spheres @ normal.mT) * normal
    heights = planes[..., 2:] - planes[..., 2:].amin(1, keepdim=True)
    clouds = torch.cat([planes, normal.expand_as(planes), heights], -1)
    settings = Augment(
        rotate="vertical", mirror="xy", stretch=(0.5, 2), scale=(0.5, 2), renormalise=True, shift=1
    )
    moved, _ = augment(clouds, torch.eye(6), settings, Preprocessing(1024, ("normals", "height")))
    points, normals, heights = moved.split(3, -1)
    assert ((points - points[:, :1]) * normals).sum(-1).abs().max() < 1e-5
    torch.testing.assert_close(heights, points[..., 2:] - points[..., 2:].amin(1, keepdim=True))


def test_point_labels_follow_their_points(spheres):
    settings = Augment(dropout=0.8, partial=0.5, mix=1)
    clouds, targets = augment(spheres, spheres.clone(), settings, Preprocessing())
    assert torch.equal(clouds, targets) and not torch.equal(clouds, spheres)


def test_a_mixed_label_is_the_share_of_points(spheres):
    marked = torch.cat([spheres, torch.eye(6)[:, None].expand(-1, 1024, -1)], -1)
    clouds, targets = augment(marked, torch.eye(6), Augment(mix=1), Preprocessing())
    torch.testing.assert_close(clouds[..., 3:].mean(1), targets)
    assert 0.5 <= targets.diagonal().min() < 0.9


def test_a_viewer_sees_one_side_from_above(spheres):
    seen = visible(spheres)[..., None]
    middles = (spheres * seen).sum(1) / seen.sum(1)
    assert 0.35 < seen.float().mean() < 0.6
    assert middles.norm(dim=-1).min() > 0.3 and middles[:, 2].min() > -0.1
