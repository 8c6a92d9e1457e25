"""Compiling kernels with numba: once for each machine, and never in silence."""

import re
import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit
from numba.core import event
from numba.core.registry import cpu_target
from numpy.typing import DTypeLike

_ROOT = Path(__file__).parents[2]

_PART: dict[str, Any] = {
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
}

inline: Any = njit(forceinline=True, **_PART)
"""For a part of a kernel. It allocates nothing, and Python cannot call it."""

routine: Any = njit(**_PART)
"""As `inline`, for a part that is too large to copy into its callers."""


def processor_has(feature: str) -> bool:
    """Whether kernels are compiled for a processor with LLVM's `feature`."""
    _, _, features = cpu_target.target_context.codegen().magic_tuple()
    return f"+{feature}" in features.split(",")


def plain(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """`array` in C order, aligned and writable. numba would compile again for any other kind."""
    array = np.asarray(array, dtype)
    return array if array.flags.carray else array.copy()


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile `function` on first use, release the GIL in it, and keep it between runs."""
    # numba notices edits to the function's own file alone, but names its cache after the function.
    sources = b"".join(_source(module) for module in sorted(_imports(function.__module__)))
    function.__qualname__ += f"_{zlib.crc32(sources):08x}"
    options = {"nogil": True, "error_model": "numpy", **options}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return njit(**options)(function)


def brief_kernel(function: Callable[..., Any]) -> Any:
    """A kernel that keeps the GIL, since it takes less time than handing that to another thread."""
    return kernel(function, nogil=False)


@cache
def _source(module: str) -> bytes:
    path = _ROOT.joinpath(*module.split("."))
    return (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_bytes()


@cache
def _imports(module: str) -> set[str]:
    """`module`, and the modules of p2s that it takes names from, however indirectly."""
    names = re.findall(r"^from (p2s\.[\w.]+) import", _source(module).decode(), re.MULTILINE)
    return {module}.union(*map(_imports, names))


class _Announcer(event.Listener):
    announced = False

    def on_start(self, started: event.Event) -> None:
        module = started.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("p2s.") and not self.announced:
            self.announced = True
            print(
                "p2s: compiling kernels for this processor. This takes up to half a minute, "
                "and later runs reuse them.",
                file=sys.stderr,
            )

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())
