"""A user's network from the command line: the code that builds it, and a file of its weights."""

import argparse
import pkgutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from p2s.compiler.importers.modules import call, unwrapped
from p2s.compiler.importers.slayer import PACKAGE as SLAYER
from p2s.compiler.importers.swaps import library_class
from p2s.errors import ModelError
from p2s.models.opaque import require_recent_torch
from p2s.runtime.lava import compat

_PREFERRED = ("state_dict", "model", "model_state_dict", "net")
_WRAPPERS = {"module", "_orig_mod"}
_HARMLESS: list[Any] = [
    argparse.Namespace,
    np.dtype,
    np.ndarray,
    np.float64(0).__reduce__()[0],
    np.empty(0).__reduce__()[0],
    *{type(np.dtype(code)) for code in "?bhilBHILefd"},
]
"""Plain data that training scripts save beside their weights, such as options and a best score."""


def load_module(weights: Path, builder: str, example: Sequence[np.ndarray]) -> nn.Module:
    """The module that `builder`, as in "package.nets:build", makes, with the file's weights."""
    record = _read(weights)
    module = _build(builder).cpu().eval()
    wanted = _plain_keys(module.state_dict())
    state = _best_match(weights, record, set(wanted))
    if any(library_class(each, SLAYER) for each in module.modules()):
        call(module, example)  # or its first pass would draw new delays over the loaded ones
    own = module.state_dict(keep_vars=True)
    state = {full: state[key] for key, full in wanted.items() if key in state}
    for key, value in state.items():
        _fit(weights, module, key, own[key], value)
    module.load_state_dict(state, strict=False)
    return module


def refuse_pickled_module(path: Path) -> None:
    """Finds the classes that the file names, without loading it."""
    try:
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    except Exception:  # not an archive of torch's; loading it will say so
        return
    if any(name.startswith(("torch.nn.", SLAYER, "spikingjelly.")) for name in named):
        raise ModelError(
            f"{path} is a pickled module, and loading it would run its code. If you trust it, "
            f"save its weights with the lines `model = torch.load({str(path)!r}, "
            "weights_only=False)` and `torch.save(model.state_dict(), 'weights.pt')`, and "
            "compile those with --model"
        )


def _read(path: Path) -> Any:
    require_recent_torch()
    refuse_pickled_module(path)
    try:
        with torch.serialization.safe_globals(_HARMLESS):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:  # a damaged archive or pickle can raise nearly anything
        raise ModelError(
            f"{path} is damaged, or holds objects that are unsafe to load; save the weights alone, "
            "with torch.save(model.state_dict(), 'weights.pt')"
        ) from error


def _build(builder: str) -> nn.Module:
    """As `python -m` does, this finds modules in the current folder."""
    if ":" not in builder:
        raise ModelError(f"--model {builder}: write it as package.module:function")
    sys.path.insert(0, str(Path.cwd()))
    if compat.is_installed(compat.LAVA_DL):  # so that a plain import of SLAYER works
        compat.enable_lava_dl()
    try:
        made = pkgutil.resolve_name(builder)
        module = made if isinstance(made, nn.Module) else made()
    except Exception as error:  # this is the user's code, so anything may be raised
        raise ModelError(f"--model {builder}: {type(error).__name__}: {error}") from error
    if not isinstance(module, nn.Module):
        raise ModelError(f"--model {builder} gives a {type(module).__name__}, not a torch module")
    return unwrapped(module)


def _best_match(path: Path, record: Any, wanted: set[str]) -> dict[str, Tensor]:
    """The one set of tensors in the file that has the module's keys, under any common prefix."""
    needed = {key for key in wanted if not key.endswith("num_batches_tracked")}
    found = dict(_candidates(record, needed))
    if not found:
        raise ModelError(f"{path} holds no weights that the module has a name for")
    faults = {where: (needed - set(state), set(state) - wanted) for where, state in found.items()}
    fitting = [where for where, fault in faults.items() if not any(fault)]
    if not fitting:
        missing, spare = min(faults.values(), key=lambda fault: sum(map(len, fault)))
        lists = [
            f"{verb} {', '.join(sorted(keys)[:3])}{', …' * (len(keys) > 3)}"
            for verb, keys in (("lacks", missing), ("also holds", spare))
            if keys
        ]
        raise ModelError(f"{path} does not fit the module: it {' and '.join(lists)}")
    usual = [where for where in fitting if set(where.split(".")) <= {"", *_PREFERRED}]
    if len(choices := usual or fitting) > 1:
        raise ModelError(f"{path} holds weights under {' and '.join(choices)}; save one set alone")
    return found[choices[0]]


def _candidates(
    record: Any, needed: set[str], where: str = "", depth: int = 2
) -> Iterator[tuple[str, dict[str, Tensor]]]:
    if not isinstance(record, Mapping):
        return
    tensors = {str(key): value for key, value in record.items() if isinstance(value, Tensor)}
    plain = {key: tensors[full] for key, full in _plain_keys(tensors).items()}
    prefixes = {
        key[:at]
        for key in plain
        for at in range(len(key))
        if key[at - 1 : at] in ("", ".") and key[at:] in needed
    }
    for prefix in sorted(prefixes):
        under = {k.removeprefix(prefix): v for k, v in plain.items() if k.startswith(prefix)}
        yield (where + prefix).rstrip("."), under
    for key, value in record.items() if depth else ():
        yield from _candidates(value, needed, f"{where}{key}.", depth - 1)


def _plain_keys(state: Mapping[str, Any]) -> dict[str, str]:
    """Each key without the parts that wrappers add, and the key as it is."""
    return {".".join(p for p in key.split(".") if p not in _WRAPPERS): key for key in state}


def _fit(path: Path, module: nn.Module, key: str, own: Tensor, value: Tensor) -> None:
    """SLAYER's norms hold one number until they are first trained."""
    owner = module.get_submodule(key.rpartition(".")[0])
    if own.shape == (1,) and library_class(owner, SLAYER):
        own.data = own.new_empty(value.shape)
    if own.shape != value.shape:
        raise ModelError(
            f"{path}: {key} has the shape {list(value.shape)}, and the module's has "
            f"{list(own.shape)}; let --model build it as it was trained"
        )
