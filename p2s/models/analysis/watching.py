"""Running a network on one cloud while looking into its modules."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from p2s.models.checkpoint import Model
from p2s.runtime.scenes import category_input

Watcher = Callable[[str, nn.Module, tuple[Any, ...], Any], None]
"""Gets each module's name, the module, its arguments and its result, as it finishes."""


@torch.no_grad()
def watch(model: Model, prepared: np.ndarray, category: str | None, watcher: Watcher) -> None:
    """Evaluate one prepared cloud [points, channels], and leave the network as it was."""
    network = model.network
    further = category_input(model.classes if network.categories else (), category)[0]
    inputs: list[Tensor] = [torch.from_numpy(array) for array in (prepared[None], *further)]
    with ExitStack() as undo:
        undo.callback(network.train, network.training)
        for name, module in network.named_modules():
            undo.enter_context(module.register_forward_hook(partial(watcher, name)))
        network.eval()(*inputs)
