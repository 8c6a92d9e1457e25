"""Which operators run on the chip, and why the others do not."""

from dataclasses import dataclass, field

from p2s.compiler import operations as op
from p2s.compiler.axes import Axes
from p2s.compiler.float_graph import FloatGraph, Operator
from p2s.compiler.operands import Operand

RESENT = "a later segment needs it"


@dataclass
class Placement:
    """`bounds` holds the range of each tensor that is a small integer made from spikes."""

    operations: op.Operations
    axes: dict[str, Axes]
    bounds: dict[str, tuple[int, int]]
    chip: dict[Operator, tuple[Operand, ...]] = field(default_factory=dict)
    reasons: dict[Operator, str] = field(default_factory=dict)

    def is_spikes(self, tensor: str) -> bool:
        low, high = self.bounds.get(tensor, (-1, -1))
        return low >= 0 and high <= 1

    def leaves_chip(self, graph: FloatGraph, tensor: str) -> bool:
        """Whether the host needs `tensor`, to use it or to send it on in another form."""
        return tensor == graph.output or any(
            user not in self.chip
            or any(each.tensor == tensor and not each.direct for each in self.chip[user])
            for user in graph.consumers[tensor]
        )

    def why_received(self, graph: FloatGraph, tensor: str) -> str:
        """The reason of the first host operator that does more than move `tensor`."""
        for user in graph.consumers[tensor]:
            if user in self.reasons and isinstance(
                self.operations[user], op.Reshape | op.Transpose
            ):
                return self.why_received(graph, user.outputs[0])
            if user in self.reasons:
                return self.reasons[user]
        return "it is the result" if tensor == graph.output else RESENT
