"""Declaring the operators `torch.ops.p2s.*`, which the compiler sees as single steps."""

from typing import Any

import torch

from p2s.errors import ModelError

OLDEST_TORCH = "2.10"
"""Older releases lack the exporter, and can be made to run a file's code despite `weights_only`."""


def require_recent_torch() -> None:
    """Intel's pinned stack has an older one, which is enough to run a program."""
    if torch.__version__ < OLDEST_TORCH:
        raise ModelError(
            f"loading, training and compiling a model need torch {OLDEST_TORCH} or newer, and "
            f"this is {torch.__version__}; upgrade it, or compile elsewhere and bring the .p2s file"
        )


def opaque(name: str) -> Any:
    """A decorator. `name` is that of the operator's kernel in `p2s.program.kernels`."""
    require_recent_torch()
    return torch.library.custom_op(f"p2s::{name}", mutates_args=())


def exporting() -> bool:
    """Whether the compiler is capturing. Some torch releases also say so under torch.compile."""
    return torch.compiler.is_exporting() and not torch.compiler.is_dynamo_compiling()
