"""A model file: weights, settings, class names and preprocessing, with no code."""

import io
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from p2s.errors import ModelError
from p2s.files import PathLike, replacing
from p2s.models.bundled import bundled_models, bundled_path
from p2s.models.network import Network
from p2s.models.opaque import require_recent_torch
from p2s.models.registry import build_network, kind_of
from p2s.pointcloud.preprocess import Preprocessing

__all__ = ["Model", "bundled_models", "load_model", "read_record", "write_record"]

FORMAT, VERSION = "p2s model", 1


@dataclass(frozen=True, eq=False)
class Model:
    """A network with all that it takes to use it. `history` holds plain facts on its training."""

    name: str
    network: Network
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    history: dict[str, Any] = field(default_factory=dict)

    @property
    def parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.network.parameters())

    def save(self, path: PathLike) -> None:
        record = {
            "name": self.name,
            "kind": kind_of(self.network),
            "config": self.network.config.model_dump(mode="json"),
            "classes": [str(name) for name in self.classes],
            "preprocessing": asdict(self.preprocessing),
            "history": self.history,
            "state": {key: _narrowed(value) for key, value in self.network.state_dict().items()},
        }
        write_record(path, FORMAT, record)


def load_model(model: PathLike) -> Model:
    """The model with this bundled name, or in this file, on the CPU and in evaluation mode."""
    path = bundled_path(str(model)) if str(model) in bundled_models() else Path(model)
    if not path.is_file():
        raise ModelError(
            f"no model {model}: give a file from `p2s train` or one of "
            f"{', '.join(bundled_models())}"
        )
    record = read_record(path, FORMAT)
    try:
        return _restore(record)
    except ModelError as error:
        raise ModelError(f"{model}: {error}") from error
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split())[:200]
        raise ModelError(f"{model} is damaged ({reason}); train or copy it again") from error


def _restore(record: dict[str, Any]) -> Model:
    classes, preprocessing = tuple(record["classes"]), Preprocessing(**record["preprocessing"])
    if not all(isinstance(name, str) for name in (record["name"], *classes)):
        raise TypeError("its names are not text")
    with torch.random.fork_rng(devices=[]):
        sizes = preprocessing.channels, len(classes)
        network = build_network(record["kind"], record["config"], *sizes)
    network.load_state_dict(record["state"])
    for key, value in network.state_dict().items():
        if not value.isfinite().all():
            raise ValueError(f"{key} is not finite")
    return Model(record["name"], network.eval(), classes, preprocessing, dict(record["history"]))


def _narrowed(tensor: Tensor) -> Tensor:
    """Weights on the chip's grid have 8 significant bits, so they lose nothing as bfloat16."""
    tensor = tensor.cpu()
    if tensor.dtype == torch.float32 and torch.equal(tensor.bfloat16().float(), tensor):
        return tensor.bfloat16()
    return tensor.clone()


def write_record(path: PathLike, kind: str, record: dict[str, Any]) -> None:
    buffer = io.BytesIO()  # torch reports a full disk as a RuntimeError of its own
    torch.save({"format": kind, "version": VERSION, **record}, buffer)
    with replacing(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())


def read_record(path: Path, kind: str) -> dict[str, Any]:
    """The tensors and plain values that `write_record` stored."""
    require_recent_torch()
    try:
        with zipfile.ZipFile(path) as archive:
            if member := archive.testzip():  # torch.load checks no checksum
                raise zipfile.BadZipFile(member)
        record = torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:  # a damaged archive or pickle can raise nearly anything
        raise ModelError(
            f"{path} is damaged, or is not a {kind} file; `p2s train` and `p2s init` write them"
        ) from error
    if not isinstance(record, dict) or record.get("format") != kind:
        raise ModelError(
            f"{path} is not a {kind} file; for a network of your own, "
            "add --model and --input-shape, or call p2s.compile(module, example=...)"
        )
    if record.get("version") != VERSION:
        raise ModelError(
            f"{path} has format version {record.get('version')!r}, and this p2s reads {VERSION}; "
            "upgrade p2s"
        )
    return record
