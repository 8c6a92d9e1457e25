import pytest
import torch

from p2s.errors import ModelError
from p2s.training.objective import cross_entropy, one_hot, smoothed
from p2s.training.recipe import Training, load_recipe, recipe_names
from p2s.training.starting import starting_model
from p2s.training.step import learning_rate

TINY = "streamnet-tiny-modelnet40"


@pytest.mark.parametrize("name", recipe_names())
def test_a_bundled_recipe_builds(name):
    recipe = load_recipe(name)
    assert recipe.description and starting_model(recipe, ["a", "b"]).name == name


def test_a_file_lies_over_what_it_extends_and_overrides_over_both(tmp_path):
    (tmp_path / "mine.toml").write_text(f'extends = "{TINY}"\n[network]\nwidth = 8\nhead = 9')
    recipe = load_recipe(tmp_path / "mine.toml", ["network.head=5", "augment.rotate=vertical"])
    assert [recipe.network[key] for key in ("patches", "width", "head")] == [32, 8, 5]
    assert (recipe.name, recipe.augment.rotate) == ("mine", "vertical")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("epochs=3", "TABLE.KEY=VALUE"),
        ("training.epoch=3", "no setting training.epoch"),
        ("network.widht=3", "no setting network.widht"),
        ("preprocessing.point=3", "no setting preprocessing.point"),
        ("training.learning_rate=nan", "training.learning_rate is nan"),
        ("network.kind=pointnet", "unknown network"),
        ("network.neighbours=2000", "2,000.* 1,024"),
        ("network.patches=2000", "2,000.* 1,024"),
    ],
)
def test_a_wrong_setting_is_named(override, message):
    with pytest.raises(ModelError, match=message):
        starting_model(load_recipe(TINY, [override]), ["a"]).network(torch.rand(2, 1024, 3))


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({"warmup": 0.2, "final_rate": 0.2}, {5: 0.25, 20: 1, 60: 0.6, 100: 0.2}),
        ({"schedule": "exponential", "final_rate": 0.01}, {0: 1, 50: 0.1, 100: 0.01}),
        ({"schedule": "steps", "final_rate": 0.3}, {39.9: 1, 40: 0.5, 80: 0.3}),
    ],
)
def test_schedules(settings, rates):
    training = Training(epochs=100, learning_rate=1, **settings)
    assert {epoch: learning_rate(training, epoch) for epoch in rates} == pytest.approx(rates)


def test_the_loss_equals_torchs_with_ignored_labels():
    scores, labels = torch.randn(3, 50, 5), torch.randint(-1, 5, (3, 50))
    theirs = torch.nn.CrossEntropyLoss(ignore_index=-1, label_smoothing=0.2 * 5 / 4)
    ours = cross_entropy(scores, smoothed(one_hot(labels, 5), 0.2))
    torch.testing.assert_close(ours, theirs(scores.mT, labels))
