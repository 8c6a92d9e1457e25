"""Recipes: TOML files that say which network to train, on what, and how."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError

from p2s.errors import ModelError
from p2s.files import PathLike
from p2s.pointcloud.preprocess import Preprocessing
from p2s.toml_files import Shelf, loads

BUNDLED = Shelf("recipe", Path(__file__).parent / "recipes", ModelError)


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Data(Table):
    name: str | None = None
    """The data set that the recipe was written for. Other data of the same kind will do."""
    classes: int = Field(default=40, ge=1, le=1 << 16)
    """For `p2s init`. Training takes the classes from the data."""
    validation: float = Field(default=0.1, ge=0, lt=1)
    """The share of each class that is set aside. With 0, the last epoch is kept."""
    limit: int | None = Field(default=None, ge=2)
    up: Literal["x", "y", "z"] = "z"


class Augment(Table):
    rotate: Literal["none", "quarter", "vertical"] = "none"
    """About z: by quarter turns, or by any angle."""
    mirror: str = Field(default="", pattern="^x?y?z?$")
    """Each of these axes is flipped half of the time."""
    stretch: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)
    """The range of each axis's own scale."""
    warp: float = Field(default=0.0, ge=0)
    """How far a smooth random bend moves the points."""
    scale: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)
    shift: float = Field(default=0.0, ge=0)
    jitter: float = Field(default=0.0, ge=0)
    """The standard deviation of noise on every coordinate."""
    noise: float = Field(default=0.0, ge=0)
    """More noise, whose deviation is drawn for each cloud from 0 to this."""
    dropout: float = Field(default=0.0, ge=0, lt=1)
    """Up to this share of points is replaced by copies of the others."""
    partial: float = Field(default=0.0, ge=0, le=1)
    """The share of clouds that keep only what one viewer, level with them or above, can see."""
    renormalise: bool = False
    """Bring the cloud back to the unit sphere before `scale` and `shift`, as deployment does."""
    mix: float = Field(default=0.0, ge=0, le=1)
    """The share of clouds in which a ball is swapped for another cloud's, with its label."""


class Training(Table):
    epochs: int = Field(default=100, ge=0)
    batch: int = Field(default=32, ge=2)
    """Clouds in a step, over all processes."""
    optimiser: Literal["adamw", "adam", "sgd"] = "adamw"
    learning_rate: float = Field(default=1e-3, gt=0)
    schedule: Literal["cosine", "exponential", "steps"] = "cosine"
    final_rate: float = Field(default=0.0, ge=0)
    """Where "cosine" and "exponential" end, and the floor of "steps"."""
    halve_every: int = Field(default=40, ge=1)
    """Epochs between the halvings of "steps"."""
    warmup: float = Field(default=0.0, ge=0, lt=1)
    """The share of steps over which the rate climbs from zero."""
    momentum: float = Field(default=0.9, ge=0, lt=1)
    weight_decay: float = Field(default=0.0, ge=0)
    clip_norm: float | None = Field(default=None, gt=0)
    clip_value: float | None = Field(default=None, gt=0)
    smoothing: float = Field(default=0.0, ge=0, lt=1)
    """The share of the target that goes to the other classes."""
    keep: Literal["best", "last"] = "best"
    """The epoch to save: the best on the validation part, or the last."""
    seed: int = Field(default=0, ge=0, lt=1 << 31)
    precision: Literal["mixed", "float32"] = "mixed"
    """On a GPU, "mixed" computes in bfloat16. The CPU always uses float32."""
    start_from: str | None = None
    """A model whose network and weights to fine-tune. New classes get a new last layer."""
    teachers: tuple[str, ...] = ()
    """Models whose mean answer to distil, with the same classes and preprocessing."""
    teacher_share: float = Field(default=0.5, ge=0, le=1)
    temperature: float = Field(default=1.0, gt=0)


class Chip(Table):
    target: str = "loihi2"
    energy_weight: float = Field(default=0.0, ge=0)
    """Loss for each millijoule that a cloud's synaptic operations take."""
    free_ops: float = Field(default=0.0, ge=0)
    """Synaptic operations a cloud that cost no loss."""
    epochs: int = Field(default=0, ge=0)
    """Further epochs, with the norms folded and the weights on the chip's grid."""
    learning_rate: float = Field(default=1e-4, gt=0)
    bits: int = Field(default=8, ge=2, le=8)
    prune: float = Field(default=0.0, ge=0, lt=1)
    """The share of each layer's weights that those epochs take to zero."""


class Recipe(Table):
    name: str
    description: str = ""
    network: dict[str, Any]
    """`kind` names the network, and the rest are its settings."""
    data: Data = Data()
    preprocessing: Preprocessing = Preprocessing()
    augment: Augment = Augment()
    training: Training = Training()
    chip: Chip = Chip()


def recipe_names() -> list[str]:
    return BUNDLED.names()


def load_recipe(recipe: PathLike, overrides: Iterable[str] = ()) -> Recipe:
    """The recipe with this bundled name, or in this file, changed by `table.key=value` texts."""
    document = _read(str(recipe))
    for override in overrides:
        _apply(override, document)
    try:
        loaded = Recipe.model_validate(document)
    except ValidationError as error:
        from p2s.models.registry import first_fault

        raise ModelError(f"{recipe}: {first_fault(error)}") from error
    if not isinstance(loaded.network.get("kind"), str):
        raise ModelError(f'{recipe}: [network] needs a kind, such as kind = "streamnet"')
    return loaded


def _read(name: str) -> dict[str, Any]:
    """The file, laid over those that it extends."""
    document: dict[str, Any] = {}
    for path, own in BUNDLED.read(name):
        for key, value in {"name": path.stem, **own}.items():
            both_tables = isinstance(value, dict) and isinstance(document.get(key), dict)
            document[key] = {**document[key], **value} if both_tables else value
    return document


def _apply(override: str, document: dict[str, Any]) -> None:
    key, equals, text = override.partition("=")
    table, dot, name = key.strip().partition(".")
    if not (equals and dot and isinstance(document.setdefault(table, {}), dict)):
        raise ModelError(f"cannot set {override!r}; write TABLE.KEY=VALUE, as in training.epochs=5")
    try:
        document[table][name] = loads(f"value = {text}")["value"]
    except ValueError:
        document[table][name] = text.strip()  # a word or a path needs no quotes
