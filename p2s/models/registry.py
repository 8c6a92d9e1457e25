"""The networks that recipes and checkpoints can name."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from pydantic import ValidationError

from p2s.errors import ModelError
from p2s.models.network import Network

# A file only ever picks from this table, so loading one imports nothing of its choosing.
NETWORKS: dict[str, str | type[Network]] = {
    "streamnet": "p2s.models.streamnet:StreamNet",
    "spikenet": "p2s.models.spikenet:SpikeNet",
    "spikenet-segmenter": "p2s.models.spikenet:SpikeNetSegmenter",
    "p2sreslnet": "p2s.models.p2sreslnet:P2SResLNet",
}


def register_network(kind: str, network_type: type[Network]) -> None:
    """Let recipes and checkpoints in this process name a network of your own as `kind`."""
    NETWORKS[kind] = network_type


def build_network(kind: str, settings: Mapping[str, Any], channels: int, classes: int) -> Network:
    """An untrained network, for points of `channels` values."""
    if kind not in NETWORKS:
        raise ModelError(
            f"unknown network {kind!r}; use one of {', '.join(NETWORKS)}, "
            "or call p2s.models.register_network first"
        )
    entry = NETWORKS[kind]
    network_type: type[Network] = resolve_name(entry) if isinstance(entry, str) else entry
    try:
        return network_type(network_type.config_type.model_validate(settings), channels, classes)
    except ValidationError as error:
        raise ModelError(first_fault(error, "network")) from error
    except (MemoryError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise ModelError(f"cannot build {kind} at this size: {reason}") from error


def kind_of(network: Network) -> str:
    own = type(network)
    for kind, entry in NETWORKS.items():
        module, _, name = entry.partition(":") if isinstance(entry, str) else ("", "", "")
        if entry is own or (name == own.__name__ and own.__module__.startswith(module)):
            return kind
    raise ModelError(f"{own.__name__} cannot be saved yet; call p2s.models.register_network first")


def first_fault(error: ValidationError, *table: str) -> str:
    """One line on the first setting that is wrong."""
    fault = error.errors()[0]
    key = ".".join(map(str, (*table, *fault["loc"])))
    if fault["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"there is no setting {key}"
    reason = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "missing" or isinstance(fault["input"], dict):
        return f"{key}: {reason}"
    return f"{key} is {fault['input']!r}: {reason[:1].lower()}{reason[1:]}"
