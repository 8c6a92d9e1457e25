import numpy as np
import pytest

from p2s.training.metrics import Tally


def test_accuracies_by_hand():
    tally = Tally("abc")
    tally.add(np.array([0, 0, 0, 1]), np.eye(3)[[0, 0, 2, 0]])
    assert tally.summary() == pytest.approx(
        {"overall_accuracy": 1 / 2, "mean_class_accuracy": 1 / 3}
    )
    assert tally.headline() == ("overall_accuracy", 0.5)


def test_scene_miou_comes_from_one_matrix_without_ignored_points():
    first, second = Tally("abcd"), Tally("abcd")
    first.add_labels(np.array([[0, 0, 1, -1]]), np.array([[0, 1, 1, 3]]))
    second.add_labels(np.array([[1, 1, 1]]), np.array([[1, 1, 2]]))
    first += second
    assert first.ious() == pytest.approx({"a": 1 / 2, "b": 3 / 5, "c": 0})
    assert first.headline() == ("miou", pytest.approx(1.1 / 3))


def test_both_conventions_for_parts():
    tally = Tally(["cap/0", "cap/1", "mug/0", "mug/1"])
    truth = np.array([[0, 0, 0, 0], [0, 0, 1, 1], [2, 2, 3, 3]])
    scores = np.eye(4)[[[0, 0, 0, 0], [0, 1, 1, 1], [2, 2, 3, 3]]]
    scores[2, 0, 0] = 5  # a mug's point that looks most like part of a cap
    tally.add(truth, scores, np.array([0, 0, 1]))
    found, second = tally.summary(), (1 / 2 + 2 / 3) / 2
    assert found["instance_miou"] == pytest.approx((1 + second + 1) / 3)
    assert found["category_miou"] == pytest.approx(((1 + second) / 2 + 1) / 2)
    assert found["instance_miou_all_parts"] == pytest.approx((1 + second + 3 / 4) / 3)
    assert found["category_miou_all_parts"] == pytest.approx(((1 + second) / 2 + 3 / 4) / 2)
