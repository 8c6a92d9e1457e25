"""What a circuit is made of. Each part is one stock Lava process."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from p2s.program.arithmetic import DECAY_UNITY, STATE_SHIFT

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

Role = Literal["input", "layer", "window", "carry", "mask", "relay", "partial", "clock", "latch"]
"""Why a population exists. The first three hold the values of logical nodes, under their names.

- window: a pool over rows that arrive one after another; `carry` holds its running total
- mask: a copy that is silent on padding steps, so that delays take nothing into the next row
- relay: a later copy, which keeps a short path in step with a long one
- partial: the sum of a `Conv` before its exponent, which `Conv` cannot apply
- clock: opens a window, carry or mask
- latch: holds them open through a long row, from one tick of a clock to the next
"""

NeuronProcess = Literal["Input", "LIF", "LIFReset", "GradedVec", "ProdNeuron"]
SynapseProcess = Literal["Dense", "DelayDense", "Sparse", "Conv"]

SYNAPSE_KINDS = {"Dense": "dense", "DelayDense": "dense", "Sparse": "sparse", "Conv": "conv"}


@dataclass(frozen=True, eq=False)
class Dynamics:
    """The settings of LIF neurons, in the units of `Fire`. The defaults keep no state.

    `bias` and the initial `voltage` are by channel. With a `reset_interval`, the state is cleared
    at every such interval from the population's lag.
    """

    threshold: int = 0
    bias: np.ndarray | int = 0
    bias_exponent: int = STATE_SHIFT
    current_decay: int = DECAY_UNITY
    voltage_decay: int = DECAY_UNITY
    reset_interval: int | None = None
    voltage: np.ndarray | int = 0


@dataclass(frozen=True, eq=False)
class Population:
    """`lanes` × `channels` neurons, numbered lane by lane, that serve the logical node `layer`.

    Its first row appears at step `lag`, and another in each lane every `stride` slots.
    """

    name: str
    layer: str
    role: Role
    lanes: int
    channels: int
    lag: int
    stride: int
    graded: bool
    dynamics: Dynamics | None = None

    @property
    def size(self) -> int:
        return self.lanes * self.channels

    @property
    def keeps_time(self) -> bool:
        return self.role in ("clock", "latch")

    @property
    def process(self) -> NeuronProcess:
        if self.role == "input":
            return "Input"
        if self.dynamics:
            return "LIFReset" if self.dynamics.reset_interval else "LIF"
        return "ProdNeuron" if self.role in ("window", "carry", "mask") else "GradedVec"


@dataclass(frozen=True, eq=False)
class Connection:
    """Synapses that take `1 + delay` steps, with the same `weight` in every lane.

    `weight` is a matrix [out, in], or for `Sparse` also a vector that joins channels one to one.
    A source with more lanes than the target adds up each run of neighbouring lanes, and a clock
    reaches them all. What comes from a clock is the second factor of a `ProdNeuron`.
    """

    source: Population
    target: Population
    process: SynapseProcess
    weight: np.ndarray
    exponent: int = 0
    delay: np.ndarray | int = 0

    @property
    def name(self) -> str:
        return f"{self.source.name} → {self.target.name}"

    @property
    def kind(self) -> str:
        """Which of a profile's costs applies to its operations."""
        return SYNAPSE_KINDS[self.process]

    @property
    def copies(self) -> int:
        """How many pairs of lanes `weight` joins."""
        return max(self.source.lanes, self.target.lanes)

    @cached_property
    def synapses(self) -> int:
        """The non-zero weights of all lanes."""
        return self.copies * int(np.count_nonzero(self.weight))

    def fan_out(self, zeros: bool = False) -> np.ndarray:
        """The synapses that a message reaches, by source channel. `Sparse` stores no `zeros`."""
        stored = (self.weight != 0) | (zeros and self.process != "Sparse")
        in_lane = stored.astype(np.int64) if stored.ndim == 1 else stored.sum(axis=0)
        return in_lane * (self.copies // self.source.lanes)

    def matrix(self) -> "csr_matrix":
        """The weights between all neurons, as [target.size, source.size]."""
        from scipy import sparse

        weight = self.weight.astype(np.int32)
        block = sparse.csr_matrix(
            sparse.diags(weight, dtype=np.int32) if weight.ndim == 1 else weight
        )
        block.eliminate_zeros()
        if self.source.lanes < self.target.lanes:
            return sparse.vstack([block] * self.target.lanes, format="csr")
        block = sparse.hstack([block] * (self.source.lanes // self.target.lanes), format="csr")
        # Written out, since `block_diag` and `kron` take several times the memory.
        lane = np.arange(self.target.lanes, dtype=np.int32)[:, None]
        columns = (block.indices + lane * block.shape[1]).ravel()
        starts = np.append(0, block.indptr[1:] + lane * np.int64(block.nnz))
        shape = (self.target.size, self.source.size)
        return sparse.csr_matrix((np.tile(block.data, len(lane)), columns, starts), shape=shape)
