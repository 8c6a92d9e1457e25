"""Whole runs, on folders of generated shapes."""

import csv
import json
import shutil
import socket
import subprocess
import sys
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

import p2s
from p2s.cli import main
from p2s.errors import DataError, ModelError
from p2s.models import LIF, Config, Network, load_model
from p2s.models.registry import NETWORKS
from p2s.pointcloud.shapes import sample_shapes
from p2s.training import chip, trainer
from p2s.training.batches import Batches, validate
from p2s.training.datasets import Split, open_dataset, training_splits
from p2s.training.processes import Group
from p2s.training.recipe import Recipe, load_recipe
from p2s.training.starting import starting_model

RECIPE = """
extends = "streamnet-modelnet40"
preprocessing = { points = 128 }
data = { validation = 0.25 }
augment = { mix = 0, warp = 0, stretch = [0.9, 1.1] }
training = { epochs = 4, batch = 8, smoothing = 0 }
chip = { epochs = 2, energy_weight = 0 }

[network]
patches = 16
patch_code = [16, 32]
point_code = [8, 16]
local = 16
width = 32
features = 48
head = 32
code_dropout = 0
"""
CPU = torch.device("cpu")
CLASSES = ("airplane", "chair", "table")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("shapes")
    for seed in range(12):
        shapes = sample_shapes(256, seed)
        for name in CLASSES:
            (root / "data" / name).mkdir(parents=True, exist_ok=True)
            np.save(root / "data" / name / f"{seed}.npy", shapes[name])
    (root / "small.toml").write_text(RECIPE)
    return root


@pytest.fixture
def run(folder, tmp_path):
    def run(*overrides, recipe=folder / "small.toml", **options):
        settings = load_recipe(recipe, overrides)
        return trainer.train(settings, folder / "data", tmp_path / "m.pt", device="cpu", **options)

    return run


def prepared(model):
    clouds = np.stack([sample_shapes(2048, 99)[name] for name in CLASSES])
    return torch.from_numpy(model.preprocessing.prepare(clouds))


def labels(model):
    return tuple(model.classes[index] for index in model.network(prepared(model)).argmax(1))


def test_the_command_learns_and_logs(folder, tmp_path, capsys):
    paths = [str(path) for path in (folder / "small.toml", folder / "data", tmp_path / "m.pt")]
    with pytest.raises(SystemExit) as stopped:
        main(["train", *paths[:2], "-o", paths[2], "--set", "training.epochs=25", "--json"])
    model = load_model(paths[2])
    assert not stopped.value.code and labels(model) == CLASSES
    assert json.loads(capsys.readouterr().out)["parameters"] == model.parameters
    assert len(list(csv.DictReader((tmp_path / "m.pt.csv").read_text().splitlines()))) == 27
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.pt", "m.pt.csv"]


def stop_at(step):
    def watch(done, total, row):
        if done == step:
            raise KeyboardInterrupt

    return watch


@pytest.mark.parametrize("optimiser", ["adamw", "sgd"])
def test_a_run_stopped_in_any_stage_resumes_exactly(run, monkeypatch, tmp_path, optimiser):
    monkeypatch.setattr(trainer, "SAVE_SECONDS", 0)
    settings = f"training.optimiser={optimiser}", "chip.prune=0.3", "augment.mix=0.5"
    unbroken, steps = run(*settings), []
    (tmp_path / "m.pt").unlink()
    for step in (8, 14, 17):  # in float epochs, in the first on the grid, and after it
        with pytest.raises(KeyboardInterrupt):
            run(*settings, resume=True, watch=stop_at(step))
    resumed = run(*settings, resume=True, watch=lambda done, *rest: steps.append(done))
    assert steps == [16, 17, 18]
    torch.testing.assert_close(
        resumed.network.state_dict(), unbroken.network.state_dict(), atol=0, rtol=0
    )


def test_a_finished_model_is_replaced_only_on_request(run, folder, tmp_path, monkeypatch, capsys):
    run("training.epochs=1", "chip.epochs=0")
    with pytest.raises(ModelError, match="nothing to resume"):
        run(resume=True)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.pt").rename("model.pt")
    for command, *rest in (["init"], ["train", str(folder / "data")]):
        with pytest.raises(SystemExit) as stopped:
            main([command, str(folder / "small.toml"), *rest])
        assert stopped.value.code and "model.pt exists" in capsys.readouterr().err
    assert load_model("model.pt").history["epochs"] == 1


def test_an_unfinished_run_is_neither_lost_nor_changed(run):
    with pytest.raises(KeyboardInterrupt):
        run(watch=stop_at(5))
    with pytest.raises(ModelError, match="pass --resume"):
        run()
    with pytest.raises(ModelError, match=r"training\.batch was 8 and is now 4"):
        run("training.batch=4", resume=True)


@pytest.mark.parametrize(("bits", "steps"), [(8, 1), (4, 3)])
def test_the_program_fires_the_spikes_of_a_model_trained_on_the_grid(run, bits, steps):
    model = run(f"chip.bits={bits}", f"network.steps={steps}", "chip.prune=0.4")
    cloud, expected = prepared(model)[:1], {}
    for layer in chip.spike_fed_layers(model.network, [prepared(model)]):
        weights = layer.linear.weight
        assert len(weights.unique()) <= 2**bits and (weights == 0).float().mean() >= 0.4
    with p2s.Session(p2s.compile(model), threads=1) as session:
        (found,) = session.trace_prepared(cloud.numpy()).values.values()
    for name, module in model.network.named_modules():
        if isinstance(module, LIF) and name in found:
            module.register_forward_hook(
                lambda _, given, out, name=name: expected.update({name: out})
            )
    with torch.no_grad():
        model.network(cloud)
    assert len(expected) == 4
    for name, spikes in expected.items():
        assert spikes.any() and np.array_equal(spikes.flatten(1, -2), found[name]), name


def test_the_energy_loss_removes_operations(run):
    quick = "training.epochs=30", "training.learning_rate=0.04", "training.keep=last"
    free, charged = (run(*quick, "chip.free_ops=0", f"chip.energy_weight={w}") for w in (0, 2e5))
    assert (
        charged.history["validation_synaptic_ops"] < 0.3 * free.history["validation_synaptic_ops"]
    )


def test_a_student_follows_its_teacher_against_the_labels(run, tmp_path):
    teacher = run("training.epochs=25")
    last = teacher.network.head[-1]
    last.weight.data, last.bias.data = last.weight.roll(1, 0), last.bias.roll(1, 0)
    teacher.save(tmp_path / "teacher.pt")
    teachers = f"training.teachers=['{tmp_path / 'teacher.pt'}']"
    student = run("training.epochs=50", "training.keep=last", "training.teacher_share=1", teachers)
    assert labels(student) == labels(teacher) == (*CLASSES[1:], CLASSES[0])
    assert student.history["recipe"]["training"]["teachers"] == ["teacher.pt"]
    replace(teacher, classes=("a", "b", "c")).save(tmp_path / "teacher.pt")
    with pytest.raises(ModelError, match="other classes"):
        run(teachers)


def test_fine_tuning_keeps_the_encoder_and_learns_new_classes(run):
    tiny = "streamnet-tiny-modelnet40"
    quick = "training.epochs=5", "training.batch=8", "training.learning_rate=2e-3", "chip.epochs=0"
    model = run(f"training.start_from={tiny}", "training.keep=last", *quick, recipe=tiny)
    weights = [each.network.join.linear.weight.flatten() for each in (model, load_model(tiny))]
    assert labels(model) == CLASSES and torch.cosine_similarity(*weights, dim=0) > 0.95
    with pytest.raises(ModelError, match="does not fit"):
        run(f"training.start_from={tiny}")


def test_a_segmenter_learns_from_its_category_and_skips_ignored_points(tmp_path):
    class Upper(Network):
        config_type, task, categories = Config, "segment", 2

        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.by_height, self.by_category = torch.nn.Linear(3, 4), torch.nn.Linear(2, 4)

        def forward(self, clouds, category):
            return self.by_height(clouds) + self.by_category(category)[:, None]

    clouds, categories = np.random.default_rng(0).normal(size=(16, 50, 3)), np.arange(16) % 2
    parts = np.where(abs(clouds[..., 2]) < 0.3, -1, 2 * categories[:, None] + (clouds[..., 2] > 0))
    split = Split(clouds.astype(np.float32), parts, categories)
    training = {"epochs": 15, "batch": 4, "learning_rate": 0.1}
    recipe = Recipe(name="upper", network={"kind": "upper"}, training=training)
    with mock.patch.dict(NETWORKS, upper=Upper):
        model = starting_model(recipe, ["a/0", "a/1", "b/0", "b/1"])
        job = trainer.Trainer(recipe, model, (split, split), Group(CPU), tmp_path / "m.pt")
        assert job.run().history["validation_instance_miou_all_parts"] > 0.95


def test_a_ragged_network_learns(run):
    small = "network.width=8", "network.stages=1", "preprocessing.points=128", "network.cell=0.15"
    quick = "training.epochs=12", "training.batch=8", "training.keep=last"
    assert labels(run(*small, *quick, recipe="p2sreslnet-small-modelnet40")) == CLASSES


def test_a_run_that_cannot_work_says_why(run, folder, tmp_path):
    shutil.copytree(folder / "data" / "chair", tmp_path / "one" / "chair")
    with pytest.raises(DataError, match="one class"):
        trainer.train(load_recipe(folder / "small.toml"), tmp_path / "one", tmp_path / "m.pt")
    with pytest.raises(DataError, match="learns to segment"):
        run("data.name=folder", recipe="spikenet-small-shapenetpart")
    with pytest.raises(ModelError, match="diverged"):
        run("training.learning_rate=1e30")
    assert not (tmp_path / "m.pt").exists()


def in_two_processes(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *meeting]
    done = subprocess.run([*command, *arguments], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def test_two_processes_report_what_one_finds(folder, tmp_path):
    inputs = folder / "small.toml", folder / "data"
    output = in_two_processes(
        "-m", "p2s", "train", *inputs, "--device=cpu", "-o", tmp_path / "m.pt", "--json"
    )
    reported, model = json.loads(output), load_model(tmp_path / "m.pt")

    alone = Group(CPU)
    _, split = training_splits(open_dataset(folder / "data"), model.preprocessing, 0.25)
    layers = chip.spike_fed_layers(model.network, [prepared(model)])
    metrics = validate(model, layers, Batches(split, model, alone.device), 8, alone)
    assert reported["processes"] == 2 and len(split) == 9
    assert {key: reported[f"validation_{key}"] for key in metrics} == pytest.approx(metrics)


WATCHING_THE_GROUP = """
import gc, sys, weakref
from torch import distributed
from p2s.training.recipe import load_recipe
from p2s.training.trainer import train

gc.disable()
recipe, data, output = sys.argv[1:]
groups = []
watch = lambda *_: groups.append(weakref.ref(distributed.group.WORLD))
train(load_recipe(recipe), data, output, device="cpu", watch=watch)
print(*(group() is None for group in groups[:1]))
"""


def test_the_process_group_ends_with_the_run(folder, tmp_path):
    """If it lives on, so do its threads, and now and then one aborts the process as Python ends."""
    (tmp_path / "script.py").write_text(WATCHING_THE_GROUP)
    inputs = folder / "small.toml", folder / "data"
    assert in_two_processes(tmp_path / "script.py", *inputs, tmp_path / "m.pt").split() == [b"True"]
