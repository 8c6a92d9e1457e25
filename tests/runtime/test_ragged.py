"""Clouds whose point counts differ at each level, run together."""

import numpy as np
import pytest

import p2s
from p2s.pointcloud.shapes import sample_shapes


@pytest.fixture(scope="module")
def program():
    return p2s.compile("p2sreslnet-small-modelnet40")


@pytest.mark.parametrize(("backend", "threads"), [("fast", 1), ("fast", 2), ("reference", 1)])
def test_each_cloud_in_a_batch_gets_its_own_spikes_and_scores(program, backend, threads):
    shapes = sample_shapes()
    with p2s.Session(program, "reference") as session:
        alone = [session.run(points) for points in shapes.values()]
    with p2s.Session(program, backend, threads) as session:
        together = session.run(np.stack(list(shapes.values())))
    assert program.batched and program.ragged
    assert [program.classes[label] for label in together.labels] == list(shapes)
    np.testing.assert_allclose(together.scores, [each.scores[0] for each in alone], atol=1e-4)
    for layer, counts in together.spike_counts.items():
        assert counts.tolist() == [each.spike_counts[layer][0] for each in alone]
    assert together.spike_counts.keys() == alone[0].spike_counts.keys()
