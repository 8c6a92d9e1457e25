"""The chip's nodes while their weights are still real numbers."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from p2s.compiler import operations as op
from p2s.compiler.axes import Axes
from p2s.compiler.forms import Form
from p2s.compiler.operands import Operand


@dataclass(frozen=True, eq=False)
class Draft:
    """A node before quantisation. `axes` gives its steps, rows and channels."""

    name: str
    axes: Axes


@dataclass(frozen=True, eq=False)
class Sent(Draft):
    """A host tensor, which holds integers within `bounds` if those are known."""

    operand: Operand
    bounds: tuple[int, int] | None
    peak: float
    reason: str


@dataclass(frozen=True, eq=False)
class Summed(Draft):
    """The terms of `form`. Its bias is carried on by whatever reads the node."""

    form: Form


@dataclass(frozen=True, eq=False)
class Fired(Draft):
    """Neurons on `form`. Those that the model itself has know their `tensor`."""

    form: Form
    neurons: op.Spiking
    tensor: str | None = None


@dataclass(frozen=True, eq=False)
class Pooled(Draft):
    source: str
    run: int
    mode: Literal["any", "count"]


@dataclass(frozen=True, eq=False)
class Delayed(Draft):
    """`source`, with each channel `steps` later. It becomes no node: its readers' synapses wait."""

    source: str
    steps: np.ndarray


@dataclass
class ChipGraph:
    """`results` has each tensor that the host needs back: a lone node's form, and the reason."""

    drafts: dict[str, Draft] = field(default_factory=dict)
    results: dict[str, tuple[Form, Axes, str]] = field(default_factory=dict)
