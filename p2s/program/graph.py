"""The logical graph: what the chip computes, before any choice of lanes or cores.

Every value is an integer array of shape [steps, rows, channels]. Rows are independent of each
other, except in a `Pool`, and every neuron starts each row at rest. Spikes are uint8 zeros and
ones; graded values are int32.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from p2s.errors import ProgramError
from p2s.program.arithmetic import DECAY_UNITY, STATE_SHIFT, Widths

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True, eq=False)
class Synapse:
    """Adds `shift(weight · source, exponent)` to a node's input.

    `weight` holds the chip's int16 mantissas: a matrix [out, in], or a vector that connects
    channels one to one. `delay` broadcasts against it, in steps. Nothing arrives from before the
    row began, and the sum for each distinct delay is shifted on its own.
    """

    source: str
    weight: np.ndarray
    exponent: int = 0
    delay: np.ndarray | None = None

    @property
    def one_to_one(self) -> bool:
        return self.weight.ndim == 1

    def by_delay(self) -> list[tuple[int, np.ndarray]]:
        """Each distinct delay, with the weights that have it."""
        if self.delay is None:
            return [(0, self.weight)]
        return [
            (int(steps), self.weight * (self.delay == steps)) for steps in np.unique(self.delay)
        ]


@dataclass(frozen=True, eq=False)
class Input:
    """Values from the host, within `low`…`high`, with one row for every `period` segment rows."""

    name: str
    channels: int
    graded: bool = False
    low: int = 0
    high: int = 1
    period: int = 1


@dataclass(frozen=True, eq=False)
class Fire:
    """Lava's LIF neurons: they spike when the voltage exceeds `threshold`, and reset to zero.

    Decays are in 4096ths, so Lava's `du` is `current_decay - 1` and its `dv` is `voltage_decay`.
    The defaults integrate and fire. `threshold` is in weight units, and so is the int16 `bias` at
    the default exponent.
    """

    name: str
    channels: int
    synapses: tuple[Synapse, ...]
    threshold: int
    bias: np.ndarray
    bias_exponent: int = STATE_SHIFT
    current_decay: int = DECAY_UNITY
    voltage_decay: int = 0


@dataclass(frozen=True, eq=False)
class Sum:
    """Passes its summed input on as a graded value. The chip's graded neurons have no bias."""

    name: str
    channels: int
    synapses: tuple[Synapse, ...]


@dataclass(frozen=True, eq=False)
class Pool:
    """Merges each `run` consecutive rows of spikes, step by step, into their OR or their count."""

    name: str
    channels: int
    source: str
    run: int
    mode: Literal["any", "count"]


Node = Input | Fire | Sum | Pool


def sources(node: Node) -> tuple[str, ...]:
    if isinstance(node, Input):
        return ()
    if isinstance(node, Pool):
        return (node.source,)
    return tuple(synapse.source for synapse in node.synapses)


def is_graded(node: Node) -> bool:
    if isinstance(node, Input):
        return node.graded
    if isinstance(node, Pool):
        return node.mode == "count"
    return isinstance(node, Sum)


@dataclass(frozen=True, eq=False)
class Segment:
    """A piece of chip work between two host steps. Each node comes after its sources."""

    name: str
    steps: int
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    widths: Widths = field(default_factory=Widths)

    def __post_init__(self) -> None:
        earlier: dict[str, Node] = {}
        for node in self.nodes:
            if fault := _fault(node, earlier):
                raise ProgramError(f"{self.name}: {node.name} {fault}")
            earlier[node.name] = node
        if self.steps < 1 or not self.outputs or not set(self.outputs) <= set(earlier):
            raise ProgramError(f"{self.name}: needs at least one step, and outputs among its nodes")
        for node in self.nodes:
            if len({self.periods[source] for source in sources(node)}) > 1:
                raise ProgramError(f"{self.name}: {node.name} joins different numbers of rows")

    def __getitem__(self, name: str) -> Node:
        return self._by_name[name]

    @cached_property
    def _by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def inputs(self) -> tuple[Input, ...]:
        return tuple(node for node in self.nodes if isinstance(node, Input))

    @cached_property
    def periods(self) -> dict[str, int]:
        """For each node, the number of segment rows that one of its rows stands for."""
        periods: dict[str, int] = {}
        for node in self.nodes:
            if isinstance(node, Input):
                periods[node.name] = node.period
            else:
                run = node.run if isinstance(node, Pool) else 1
                periods[node.name] = periods[sources(node)[0]] * run
        return periods

    @cached_property
    def graph(self) -> "nx.DiGraph":
        """The nodes' names, with an edge from each source."""
        import networkx as nx  # slow to import, and the fast engine does without

        graph = nx.DiGraph()
        graph.add_nodes_from(self._by_name)
        graph.add_edges_from((source, node.name) for node in self.nodes for source in sources(node))
        return graph


def _fault(node: Node, earlier: dict[str, Node]) -> str | None:
    """Why `node` is malformed, if it is. The engine's kernels rely on all of this."""
    if node.name in earlier:
        return "is named twice"
    if node.channels < 1:
        return "has no channels"
    if isinstance(node, Input):
        valid = node.low <= 0 <= node.high if node.graded else (node.low, node.high) == (0, 1)
        return None if valid and node.period >= 1 else "has an invalid range or period"
    if not sources(node) or not set(sources(node)) <= set(earlier):
        return "needs sources that come before it"
    if isinstance(node, Pool):
        source = earlier[node.source]
        valid = not is_graded(source) and source.channels == node.channels and node.run >= 1
        return None if valid else "must pool a run of spikes of its own width"
    for synapse in node.synapses:
        if fault := _synapse_fault(synapse, node.channels, earlier[synapse.source].channels):
            return f"has {fault} from {synapse.source}"
    if isinstance(node, Fire):
        if node.bias.shape != (node.channels,) or node.bias.dtype != np.int16:
            return "needs one int16 bias for each channel"
        if not (0 <= node.current_decay <= DECAY_UNITY and 0 <= node.voltage_decay <= DECAY_UNITY):
            return f"has a decay outside 0…{DECAY_UNITY}"
        if not (0 <= node.threshold < 1 << 24 and 0 <= node.bias_exponent < 16):
            return "has an invalid threshold or bias exponent"
    return None


def _synapse_fault(synapse: Synapse, outputs: int, inputs: int) -> str | None:
    weight, delay = synapse.weight, synapse.delay
    shapes = [(outputs, inputs), (outputs,)] if outputs == inputs else [(outputs, inputs)]
    if weight.dtype != np.int16 or weight.shape not in shapes:
        return f"{weight.dtype} weights of shape {weight.shape}, not int16 of shape {shapes[0]},"
    if abs(synapse.exponent) >= 16:
        return f"the weight exponent {synapse.exponent}"
    if delay is not None:
        fits = delay.ndim == weight.ndim and all(
            size in (1, full) for size, full in zip(delay.shape, weight.shape, strict=True)
        )
        if not fits or delay.dtype.kind not in "iu" or delay.min() < 0:
            return "invalid delays"
    return None
