"""A chip stage with its crossings fused in: the kernels read and write the host's float tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from p2s.pointcloud.rows import Rows
from p2s.program.crossing import Send
from p2s.program.graph import is_graded
from p2s.program.host_neurons import Dynamics
from p2s.program.program import ChipStage
from p2s.runtime.fast.job import Tensor
from p2s.runtime.fast.transfer import Port, Transfer
from p2s.runtime.workers import Workers


class FusedStage:
    """Gives what `stage.decode`, the segment and `stage.encode` give together."""

    def __init__(self, stage: ChipStage, workers: Workers) -> None:
        segment, self._workers = stage.segment, workers
        self._ragged = stage.owners is not None
        self._sent = [send.layout for send in stage.sends]
        self._received = [receive.layout for receive in stage.receives]
        self._transfer = Transfer(
            segment,
            [_inlet(send, is_graded(segment[send.node])) for send in stage.sends],
            [
                Port(each.node, "float32", segment.steps, each.run, each.unit, each.offset)
                for each in stage.receives
            ],
            counts_graded=False,
        )

    def __call__(self, tensors: Sequence[Any], counts: np.ndarray) -> list[np.ndarray] | None:
        """None if the stage must be run unfused instead. For `counts`, see `Transfer`."""
        inputs: list[Tensor] = []
        for layout, tensor in zip(self._sent, tensors, strict=False):
            if isinstance(tensor, Rows):
                fits = tensor.shape[::2] == (layout.steps, layout.factors[layout.order[-1]])
                inputs.append(tensor if fits else layout.to_chip(tensor.whole()))
            elif tensor.dtype == np.float32:
                inputs.append(layout.to_chip(tensor))
            else:
                return None
        owners = tensors[-1] if self._ragged else None
        outputs = self._transfer(inputs, counts, self._workers, owners)
        if outputs is None:
            return None
        pairs = zip(self._received, outputs, strict=True)
        return [np.ascontiguousarray(layout.to_host(value)) for layout, value in pairs]


def takes_rows(stage: ChipStage, tensor: str) -> bool:
    """Whether the stage's `tensor` may be given as `Rows`."""
    sends = [send for send in stage.sends if send.tensor == tensor]
    periods = stage.segment.periods
    return all(send.layout.in_order and send.repeat == periods[send.node] == 1 for send in sends)


def _inlet(send: Send, graded: bool) -> Port:
    neurons = None if send.neurons is None else Dynamics.of(**send.neurons)  # type: ignore[arg-type]
    scale = send.scale if graded else 1.0
    return Port(send.node, "float32", send.layout.steps, send.repeat, scale, neurons=neurons)
