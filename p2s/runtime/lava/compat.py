"""Makes Lava, archived at Python 3.10 and NumPy 1, work on current versions.

Call `enable_lava` or `enable_lava_dl` before importing from `lava`. No arithmetic is touched, and
on Intel's pinned stack the repairs change no result.
"""

import dataclasses
import importlib
import multiprocessing
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np

from p2s.errors import BackendError

INSTALL_COMMAND = (
    "pip install asteval matplotlib setuptools && "
    "pip install --no-deps --ignore-requires-python lava-nc==0.10.0 lava-dl==0.6.0"
)

LAVA_NC = "lava.magma"
LAVA_DL = "lava.lib.dl"
LOIHI_EXTENSION = "lava.utils.loihi2_profiler"


def is_installed(module: str = LAVA_NC) -> bool:
    """Whether a part of Lava is there. Its packages are namespaces, so no code of theirs runs."""
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def require(module: str = LAVA_NC) -> None:
    if not is_installed(module):
        raise BackendError(f"Lava is not installed; install it with: {INSTALL_COMMAND}")


@cache
def enable_lava() -> None:
    """Prepare lava-nc. As Lava always does, this makes `multiprocessing` start by forking."""
    require(LAVA_NC)
    # Its encoders are dataclasses that serve as field defaults, which must now be hashable.
    with patch.object(dataclasses, "dataclass", _hashable_encoders(dataclasses.dataclass)):
        importlib.import_module("lava.magma.compiler.var_model")
    start_by = partial(multiprocessing.set_start_method, force=True)
    with patch.object(multiprocessing, "set_start_method", start_by):
        importlib.import_module("lava.magma.runtime.message_infrastructure.multiprocessing")

    # NumPy 2 no longer has `reshape(newshape=)`.
    from lava.magma.core.process.ports.ports import ReshapePort

    ReshapePort.get_transform_func_fwd = lambda port: partial(_reshape, port.shape)
    ReshapePort.get_transform_func_bwd = lambda port: partial(_reshape, port.old_shape)


@cache
def enable_conv() -> None:
    """Let `Conv` count past 127. Apart from `enable_lava`, since it imports scipy.signal."""
    enable_lava()
    from lava.proc.conv.models import AbstractPyConvModel

    for name in ("kernel_size", "stride", "padding", "dilation", "groups"):
        getattr(AbstractPyConvModel, name).d_type = np.int64


@cache
def enable_lava_dl() -> None:
    """Prepare SLAYER and netx, without the object detectors that need OpenCV and torchvision."""
    require(LAVA_DL)
    enable_conv()
    detectors = "lava.lib.dl.slayer.object_detection"
    if not (find_spec("cv2") and find_spec("torchvision")):
        sys.modules.setdefault(detectors, ModuleType(detectors))


def _hashable_encoders(dataclass: Callable[..., Any]) -> Callable[..., Any]:
    def decorate(cls: Any = None, /, **options: Any) -> Any:
        if getattr(cls, "__name__", "") == "ByteEncoder":
            options["unsafe_hash"] = True
        return dataclass(cls, **options)

    return decorate


def _reshape(shape: tuple[int, ...], data: np.ndarray) -> np.ndarray:
    return np.reshape(data, shape)
