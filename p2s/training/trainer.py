"""The training loop: float epochs, then any epochs on the chip's grid."""

import copy
import math
import time
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from p2s.errors import DataError, ModelError
from p2s.files import PathLike
from p2s.hw_profiles import load_target
from p2s.models.checkpoint import Model
from p2s.models.fused import HAS_TRITON
from p2s.models.geometry import GPU_POINTS
from p2s.training import chip
from p2s.training.augment import augment
from p2s.training.batches import Batches, validate
from p2s.training.datasets import Dataset, Split, open_dataset, training_splits
from p2s.training.memory import reusing_memory
from p2s.training.objective import Objective
from p2s.training.processes import Group, join
from p2s.training.recipe import Recipe, Training
from p2s.training.run_files import RunFiles, State
from p2s.training.starting import load_teacher, settle_norms, starting_model
from p2s.training.step import Descent, Replayed, learning_rate

SAVE_SECONDS = 10.0
"""Epochs shorter than this are not all saved: doing them again costs less."""

Watcher = Callable[[int, int, dict[str, Any]], None]
"""Called after each step with the steps done, the steps in all, and the last epoch's log row."""


def train(
    recipe: Recipe,
    folder: PathLike,
    output: PathLike,
    *,
    resume: bool = False,
    device: str = "auto",
    watch: Watcher | None = None,
) -> Model:
    """Train on the data set in `folder` and save the model. The test split is never read."""
    dataset = open_dataset(folder, recipe.data.name, recipe.data.up)
    model = starting_model(recipe, dataset.classes)
    _check_task(recipe, model, dataset)
    data = recipe.data
    splits = training_splits(dataset, recipe.preprocessing, data.validation, limit=data.limit)
    with join(device) as group, reusing_memory():
        return Trainer(recipe, model, splits, group, output, watch).run(resume)


def _check_task(recipe: Recipe, model: Model, dataset: Dataset) -> None:
    if model.network.task != dataset.task:
        raise DataError(
            f"{recipe.name} learns to {model.network.task}, and {dataset.name} holds {dataset.kind}"
        )
    if len(dataset.classes) < 2:
        raise DataError(f"{dataset.name} has one class, and there must be two to tell apart")
    if (count := model.network.categories) != len(dataset.categories):
        raise DataError(
            f"{recipe.name} takes {count} categories, and {dataset.name} has "
            f"{len(dataset.categories)}; set network.categories to that"
        )
    if count and recipe.augment.mix:
        raise ModelError("augment.mix would mix categories, which are an input here; set it to 0")


class Trainer:
    """Each epoch seeds itself from its number, so a resumed run repeats an unbroken one."""

    def __init__(
        self,
        recipe: Recipe,
        model: Model,
        splits: tuple[Split, Split],
        group: Group,
        output: PathLike,
        watch: Watcher | None = None,
    ) -> None:
        self.recipe, self.model, self.group = recipe, model, group
        self.output, self.watch = output, watch
        self.network = model.network.to(group.device)
        self.learn, self.check = (Batches(split, model, group.device) for split in splits)
        self.batch = min(recipe.training.batch, len(self.learn))
        if self.batch < 2 * group.size:
            raise DataError(
                f"a batch holds {self.batch} clouds, and batch norm needs 2 in each of "
                f"{group.size} processes; add data or raise training.batch"
            )
        self.steps = len(self.learn) // self.batch
        self.layers = chip.spike_fed_layers(self.network, self.learn.inputs(slice(2)))
        self.target = load_target(recipe.chip.target)
        energy = self.target.energy
        self.objective = Objective(
            recipe,
            self.layers,
            energy.dense_op_pj * energy.scale * 1e-12,
            [load_teacher(name, model).to(group.device) for name in recipe.training.teachers],
        )
        self.files = RunFiles(output, _identity(recipe, splits[0], group))
        self.state, self.saved_at = State(), -math.inf

    def run(self, resume: bool = False) -> Model:
        self.state = self.files.load(resume)
        training, on_chip = self.recipe.training, self.recipe.chip
        if not (self.state.rows or training.start_from):
            settle_norms(
                self.network, self.learn.inputs(slice(0, None, self.steps * self.group.size))
            )
        if len(self.state.rows) <= training.epochs:
            self._run_stage(training, 0)
            if self.state.best_weights:
                self.network.load_state_dict(self.state.best_weights)
        if on_chip.epochs:
            self._run_on_grid()
        return self._finish()

    def _run_on_grid(self) -> None:
        on_chip = self.recipe.chip
        epochs, rate = on_chip.epochs, on_chip.learning_rate
        settings = Training(epochs=epochs, learning_rate=rate, warmup=0.1, clip_norm=1, keep="last")
        self.state.best_weights, self.state.best_epoch = {}, 0
        for layer in self.layers:
            chip.put_on_grid(layer, self.target.arithmetic, on_chip.bits)
        self._run_stage(settings, self.recipe.training.epochs, on_chip.prune)
        for layer in self.layers:
            chip.fix_on_grid(layer)

    def _run_stage(self, settings: Training, first: int, prune: float = 0.0) -> None:
        state = self.state
        descent = Descent(self.network, self._loss_function(), settings)
        if len(state.rows) > first:
            self.network.load_state_dict(state.weights)
            descent.restore(state.optimiser)
        step = Replayed(descent) if self._can_replay() else descent
        for epoch in range(len(state.rows) - first, settings.epochs):
            started = time.monotonic()
            to_go = 1 - min((epoch + 1) / math.ceil(settings.epochs / 2), 1)
            for layer in self.layers if prune else ():
                chip.prune(layer, prune * (1 - to_go**3))
            loss = self._run_epoch(step, descent, epoch)
            row = {"epoch": first + epoch + 1, "loss": loss, "learning_rate": float(descent.rate)}
            row |= self._validate(settings.keep == "best")
            state.rows.append(row | {"seconds": time.monotonic() - started})
            if self.group.leads and time.monotonic() - self.saved_at >= SAVE_SECONDS:
                state.weights, state.optimiser = self.network.state_dict(), descent.state()
                self.files.save(state)
                self.saved_at = time.monotonic()

    def _can_replay(self) -> bool:
        on_gpu = self.group.device.type == "cuda" and self.recipe.preprocessing.points <= GPU_POINTS
        static = not any(each.ragged for each in (self.network, *self.objective.teachers))
        return on_gpu and HAS_TRITON and static and self.group.size == 1

    def _loss_function(self) -> Callable[[Tensor], Tensor]:
        recipe, device = self.recipe, self.group.device
        mixed = device.type == "cuda" and recipe.training.precision == "mixed"
        mixed = mixed and torch.cuda.is_bf16_supported(including_emulation=False)
        network: nn.Module = self.network
        if self.group.size > 1:
            network = nn.parallel.DistributedDataParallel(network)

        def loss(rows: Tensor) -> Tensor:
            clouds, *extras = self.learn.inputs(rows)
            targets = self.learn.targets(rows)
            clouds, targets = augment(clouds, targets, recipe.augment, recipe.preprocessing)
            with torch.autocast(device.type, torch.bfloat16, enabled=mixed, cache_enabled=False):
                return self.objective(network, [clouds, *extras], targets)

        return loss

    def _run_epoch(self, step: Callable[[Tensor], Tensor], descent: Descent, epoch: int) -> float:
        group, rows, recipe = self.group, self.state.rows, self.recipe
        random = np.random.default_rng([recipe.training.seed, len(rows)])
        order = random.permutation(len(self.learn))[: self.steps * self.batch]
        batches = torch.as_tensor(order, device=group.device).view(self.steps, -1)
        torch.manual_seed(random.integers(1 << 62) + group.rank)
        self.network.train()
        total = torch.zeros((), device=group.device)
        for index, batch in enumerate(batches[:, group.rank :: group.size]):
            descent.rate.fill_(learning_rate(descent.settings, epoch + (index + 0.5) / self.steps))
            total += step(batch)
            if self.watch and group.leads:
                steps = (recipe.training.epochs + recipe.chip.epochs) * self.steps
                self.watch(len(rows) * self.steps + index + 1, steps, rows[-1] if rows else {})
        group.follow_leader(self.network)
        loss = float(np.mean(group.gather(float(total)))) / self.steps
        weights = nn.utils.get_total_norm(descent.parameters)  # a neuron turns NaN into silence
        if not (math.isfinite(loss) and weights.isfinite()):
            raise ModelError(f"training diverged in epoch {len(rows) + 1}; lower the learning rate")
        return loss

    def _validate(self, keep_best: bool) -> dict[str, float]:
        if not len(self.check):
            return {}
        state = self.state
        metrics = validate(self.model, self.layers, self.check, self.batch, self.group)
        row = {f"validation_{name}": value for name, value in metrics.items()}

        def rank(row: dict[str, float]) -> tuple[float, float]:
            return row[f"validation_{next(iter(metrics))}"], -row["validation_loss"]

        if keep_best and (
            not state.best_epoch or rank(row) > rank(state.rows[state.best_epoch - 1])
        ):
            state.best_weights = copy.deepcopy(self.network.state_dict())
            state.best_epoch = len(state.rows) + 1
        return row

    def _finish(self) -> Model:
        rows, device = self.state.rows, self.group.device
        kept = rows[self.state.best_epoch - 1] if rows else {}
        history = {
            "recipe": _without_folders(self.recipe),
            "epochs": len(rows),
            "kept_epoch": kept.get("epoch", 0),
            **{key: value for key, value in kept.items() if key.startswith("validation_")},
            "seconds": sum(row["seconds"] for row in rows),
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU",
            "processes": self.group.size,
        }
        self.network.cpu().eval()
        model = replace(self.model, history=history)
        if self.group.leads:
            model.save(self.output)
            self.files.finish(self.state)
        return model


def _without_folders(recipe: Recipe) -> dict[str, Any]:
    """A model that is shared should not name private folders."""
    record = recipe.model_dump(mode="json")
    training, source = record["training"], recipe.training.start_from
    training["start_from"] = source and Path(source).name
    training["teachers"] = [Path(name).name for name in training["teachers"]]
    record["chip"]["target"] = Path(recipe.chip.target).name
    return record


def _identity(recipe: Recipe, split: Split, group: Group) -> dict[str, Any]:
    tables = recipe.model_dump(mode="json", exclude={"name", "description"})
    return {
        **{f"{name}.{key}": value for name in tables for key, value in tables[name].items()},
        "the network": tables["network"],
        "the data's checksum": zlib.crc32(split.labels.data, zlib.crc32(split.clouds.data)),
        "the number of processes": group.size,
    }
