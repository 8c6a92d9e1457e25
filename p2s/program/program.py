"""A compiled program: host stages and chip segments in the order that they run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from p2s.files import PathLike
from p2s.pointcloud.preprocess import Preprocessing
from p2s.program.core_map import CoreMap
from p2s.program.crossing import Receive, Send
from p2s.program.graph import Segment


@dataclass(frozen=True, eq=False)
class FloatStage:
    """Float layers on the host, as a serialised ONNX model."""

    model: bytes
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class KernelStage:
    """One of `p2s.program.kernels` on the host."""

    kernel: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    settings: dict[str, int | float] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class ChipStage:
    """A segment, with the host tensors that enter and leave it.

    `rows` is its row count for a typical cloud, and `lanes` the number of rows that the mapper
    chose to run side by side. Where clouds differ in their rows, the host tensor `owners` gives
    each row's cloud, in ascending order.
    """

    segment: Segment
    sends: tuple[Send, ...]
    receives: tuple[Receive, ...]
    rows: int
    lanes: int = 1
    owners: str | None = None

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*(send.tensor for send in self.sends), *filter(None, [self.owners]))

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(receive.tensor for receive in self.receives)

    @property
    def node_sizes(self) -> list[int]:
        """How many values each node holds for a typical cloud."""
        segment, cells = self.segment, self.segment.steps * self.rows
        return [cells * node.channels // segment.periods[node.name] for node in segment.nodes]

    def encode(self, tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The segment's inputs, from the host's tensors."""
        nodes = {node.name: node for node in self.segment.inputs}
        return {
            send.node: send.encode(tensors[send.tensor], nodes[send.node], self.segment.steps)
            for send in self.sends
        }

    def decode(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The host's tensors, from the segment's outputs."""
        return {receive.tensor: receive.decode(values[receive.node]) for receive in self.receives}


Stage = FloatStage | KernelStage | ChipStage


@dataclass(frozen=True)
class Tensor:
    """One of a program's inputs. A size of -1 is the number of clouds in a batch."""

    name: str
    shape: tuple[int, ...]
    dtype: str = "float32"


@dataclass(frozen=True)
class HostNode:
    """A part of the model that stays on the host, and its multiply-adds for one cloud."""

    name: str
    reason: str
    macs: int = 0


@dataclass(frozen=True)
class Agreement:
    """How closely a chip layer follows the source model on the samples, given the same input.

    `shared` is the share of the two versions' spikes that both of them fire.
    """

    layer: str
    shared: float
    firing_rate: float


@dataclass(frozen=True, eq=False)
class Program:
    """What `p2s.compile` returns, and what a `.p2s` file holds.

    With `preprocessing`, the first input is a batch of prepared clouds; without it, the caller's
    arrays are handed over as they are. `target` is the whole hardware profile, so that the file
    stands alone. `constants` are the fixed tensors that kernels take.
    """

    name: str
    task: Literal["classify", "segment", "tensor"]
    inputs: tuple[Tensor, ...]
    output: str
    stages: tuple[Stage, ...]
    target: dict[str, Any]
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    classes: tuple[str, ...] = ()
    preprocessing: Preprocessing | None = None
    host_nodes: tuple[HostNode, ...] = ()
    agreement: tuple[Agreement, ...] = ()
    core_map: CoreMap | None = None
    output_agreement: float | None = None
    """How much of its output on the sample the whole program shares with the source model."""
    takes_rasters: bool = False
    """Whether the input is [rasters, channels, steps], with any number of steps."""

    @property
    def chip_stages(self) -> tuple[ChipStage, ...]:
        return tuple(stage for stage in self.stages if isinstance(stage, ChipStage))

    @property
    def batched(self) -> bool:
        """Whether one pass takes any number of clouds."""
        return self.inputs[0].shape[:1] == (-1,)

    @property
    def ragged(self) -> bool:
        """Whether the clouds in a batch differ in their rows."""
        return any(stage.owners for stage in self.chip_stages)

    def save(self, path: PathLike) -> None:
        from p2s.program.storage import save

        save(self, path)
