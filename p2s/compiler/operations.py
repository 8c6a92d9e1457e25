"""What an operator does, in the few terms that matter to the chip."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from p2s.compiler.float_graph import FloatGraph, Operator


@dataclass(frozen=True)
class Reshape:
    """Keeps every element where it is in memory."""


@dataclass(frozen=True)
class Transpose:
    order: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Affine:
    """`operand × gain + offset`, with constants that broadcast against it."""

    gain: np.ndarray
    offset: np.ndarray


@dataclass(frozen=True, eq=False)
class Linear:
    """`weight` [out, in] and `bias` along one dimension."""

    weight: np.ndarray
    bias: np.ndarray
    dim: int


@dataclass(frozen=True)
class Add:
    """`first + sign × second`."""

    sign: int


@dataclass(frozen=True)
class Gate:
    """A product, minimum or maximum. On spikes, it fires where `needed` of the two do."""

    needed: int


@dataclass(frozen=True)
class Concat:
    dim: int


@dataclass(frozen=True)
class Reduce:
    mode: Literal["max", "sum", "mean"]
    dims: tuple[int, ...]


@dataclass(frozen=True)
class Spiking:
    """Neurons that fire at `threshold`, on input whose first dimension is time."""

    threshold: float
    voltage_decay: float
    current_decay: float
    soft_reset: bool


class Neurons(Spiking):
    """The `fire` kernel."""


@dataclass(frozen=True, eq=False)
class FixedNeurons(Spiking):
    """The `cuba` kernel. Its weights were trained as integers, of which `grid` make 1.0.

    Unless it is `uniform`, its neurons differ in their decays.
    """

    grid: float
    level: int
    gain: float
    bias: np.ndarray
    uniform: bool


@dataclass(frozen=True, eq=False)
class Delay:
    """`steps` broadcasts against the operand, whose first dimension is time."""

    steps: np.ndarray


@dataclass(frozen=True)
class Selection:
    """Copies some of its first operand's elements, so spikes stay spikes."""


class Raster(Selection):
    """An input that is checked to hold only spikes."""


Timed = Spiking | Delay
Operation = Reshape | Transpose | Affine | Linear | Add | Gate | Concat | Reduce | Timed | Selection
Operations = Mapping[Operator, Operation | None]


def data_operands(graph: FloatGraph, operator: Operator, operation: Operation) -> tuple[str, ...]:
    """The operands whose values pass through, leaving out shapes and indices."""
    operands = graph.operands(operator)
    return operands if isinstance(operation, Add | Gate | Concat) else operands[:1]
