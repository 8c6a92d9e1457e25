"""Reading a stock `.net` file. What netx would ignore or change without a word is refused."""

import math
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from p2s.errors import ModelError, P2SError
from p2s.program.arithmetic import DECAY_UNITY
from p2s.program.netx_records import DELAY_MAX, WEIGHT_MAX, WEIGHT_MIN, fits_netx
from p2s.program.storage import refuse_references

SCALE = 64
"""The integer that stands for 1.0. The file does not say, and this is SLAYER's default."""

_NEVER = 1 << 17
"""A threshold from here up marks an `Affine` block, whose voltage is the result."""

_UNHEEDED = {
    "gradedSpike": (0, "sends graded spikes, which netx would load as binary"),
    "messageBits": (0, "sends graded spikes"),
    "weight_exp": (0, "has the scale of a WgtScaleBatchNorm, which netx would drop"),
    "wgtExp": (0, "has a weight exponent, which netx would drop"),
    "refDelay": (1, "has a refractory period, which netx would drop"),
}
_USE_THE_MODULE = "compile the SLAYER module itself with --model"


@dataclass(frozen=True)
class Neuron:
    """Without a `threshold` it never fires."""

    current_decay: int
    voltage_decay: int
    threshold: int | None


@dataclass(frozen=True, eq=False)
class Dense:
    """`delay` broadcasts against `weight`."""

    name: str
    weight: np.ndarray
    bias: np.ndarray
    delay: np.ndarray | None
    neuron: Neuron | None


@dataclass(frozen=True)
class Encoder:
    """An input layer's neurons, which take `input × weight + bias`."""

    neuron: Neuron
    weight: int
    bias: int


@dataclass(frozen=True)
class Net:
    """`averages` is the number of groups of a closing average layer, and `steps` a raster's."""

    encoder: Encoder | None
    layers: tuple[Dense, ...]
    averages: int | None
    steps: int | None


def read_net(path: Path) -> Net:
    try:
        with path.open("rb") as stream, h5py.File(stream) as file:
            refuse_references(file, path.stat().st_size)
            return _net(file)
    except P2SError as error:
        raise ModelError(f"{path}: {error}") from error
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:  # h5py has many errors for a damaged file
        raise ModelError(f"{path} is damaged, or is not a netx file: {error}") from error


def _net(file: h5py.File) -> Net:
    records = [file[f"layer/{index}"] for index in range(len(file["layer"]))]
    encoder, averages, width = None, None, None
    layers: list[Dense] = []
    for index, record in enumerate(records):
        name, kind = f"layer{index}", _text(record["type"])
        if kind == "input" and index == 0:
            width = _size(record)
            encoder = _encoder(name, record) if "neuron" in record else None
        elif kind == "average" and index == len(records) - 1 and width:
            if width % (averages := _size(record)):
                raise ModelError(f"{name} cannot average {width} neurons into {averages}")
        elif kind == "dense":
            if layers and not (layers[-1].neuron and layers[-1].neuron.threshold is not None):
                raise ModelError(f"{layers[-1].name} never fires, and yet {name} follows it")
            layers.append(_dense(name, record, width))
            width = len(layers[-1].weight)
        elif kind != "flatten":
            raise ModelError(
                f"{name} is of the type {kind}, and p2s takes dense layers, with input, flatten "
                f"and a closing average; {_USE_THE_MODULE}"
            )
    if not layers:
        raise ModelError("it has no dense layer")
    steps = _whole(file["simulation/tSample"]).item() if "simulation/tSample" in file else None
    return Net(encoder, tuple(layers), averages, steps if steps and steps > 0 else None)


def _encoder(name: str, record: h5py.Group) -> Encoder:
    weight = _whole(record["weight"]).item() if "weight" in record else SCALE
    bias = _whole(record["bias"]).item() if "bias" in record else 0
    return Encoder(_neuron(name, record["neuron"]), weight, bias)


def _dense(name: str, record: h5py.Group, inputs: int | None) -> Dense:
    neuron = _neuron(name, record["neuron"]) if "neuron" in record else None
    outputs = _size(record)
    weight = _whole(record["weight"])
    weight = weight.reshape(outputs, -1) if weight.ndim == 1 else weight
    if weight.shape != (outputs, inputs or weight.shape[-1]):
        raise ModelError(
            f"{name} has weights {list(weight.shape)} for {inputs} → {outputs} neurons"
        )
    if not fits_netx(weight):
        raise ModelError(
            f"{name} has weights from {weight.min()} to {weight.max()}, which netx would change, "
            f"as the chip holds {WEIGHT_MIN}…{WEIGHT_MAX}; {_USE_THE_MODULE}"
        )
    bias = np.broadcast_to(_whole(record["bias"]) if "bias" in record else 0, outputs)
    if np.any(bias != bias.astype(np.int16)):
        raise ModelError(f"{name} has a bias of more than 16 bits, which netx would wrap")
    delay = _delay(name, record["delay"], weight.shape) if "delay" in record else None
    return Dense(name, weight, bias, delay, neuron)


def _delay(name: str, dataset: h5py.Dataset, shape: tuple[int, ...]) -> np.ndarray:
    """As in netx, a vector belongs to the outputs if its length allows."""
    delay = _whole(dataset)
    if delay.ndim < 2:
        delay = delay.reshape((-1, 1) if delay.size == shape[0] else (1, -1))
    if delay.shape not in (shape, (shape[0], 1), (1, shape[1]), (1, 1)):
        raise ModelError(f"{name} has {delay.size} delays for weights {list(shape)}")
    if not 0 <= delay.min() <= delay.max() <= DELAY_MAX:
        raise ModelError(f"{name} has delays outside 0…{DELAY_MAX}, which netx would change")
    return delay


def _neuron(name: str, record: h5py.Group) -> Neuron:
    if (kind := _text(record["type"])) not in ("CUBA", "LOIHI"):
        raise ModelError(f"{name} has {kind} neurons, and p2s takes CUBA")
    for key, (plain, fault) in _UNHEEDED.items():
        if key in record and np.any(record[key][()] != plain):
            raise ModelError(f"{name} {fault}; {_USE_THE_MODULE}")
    current, voltage, threshold = (
        np.unique(_whole(record[key])) for key in ("iDecay", "vDecay", "vThMant")
    )
    if max(map(len, (current, voltage, threshold))) > 1:
        raise ModelError(
            f"{name} has a decay or threshold for each neuron, and the chip has one for each "
            f"layer; {_USE_THE_MODULE}"
        )
    if not (1 <= current[0] <= DECAY_UNITY and 0 <= voltage[0] <= DECAY_UNITY and threshold >= 0):
        raise ModelError(
            f"{name} has iDecay {current[0]}, vDecay {voltage[0]} and vThMant {threshold[0]}; "
            f"the chip takes 1…{DECAY_UNITY}, 0…{DECAY_UNITY} and no negative threshold"
        )
    return Neuron(current.item(), voltage.item(), threshold.item() if threshold < _NEVER else None)


def _whole(dataset: h5py.Dataset) -> np.ndarray:
    """netx drops fractions too."""
    values = np.asarray(dataset[()])
    if not np.all(np.abs(values) < 1 << 31):
        raise ModelError(f"{dataset.name} holds a number that is too large, or not finite")
    return values.astype(int)


def _size(record: h5py.Group) -> int:
    return math.prod(_whole(record["shape"]).ravel().tolist())


def _text(dataset: h5py.Dataset) -> str:
    return str(np.ravel(dataset.asstr()[()])[0])
