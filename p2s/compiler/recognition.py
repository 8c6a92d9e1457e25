"""Recognising the chip's operations among ONNX operators."""

import math
import re
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from scipy.linalg import block_diag

from p2s.compiler import operations as op
from p2s.compiler.float_graph import FloatGraph, Operator
from p2s.compiler.observe import Observed
from p2s.program.arithmetic import DECAY_UNITY, STATE_SHIFT
from p2s.program.foreign_neurons import Output

_REDUCTIONS: dict[str, Literal["max", "sum", "mean"]] = {
    "ReduceMax": "max",
    "ReduceSum": "sum",
    "ReduceMean": "mean",
    "MaxPool": "max",
    "GlobalMaxPool": "max",
    "AveragePool": "mean",
    "GlobalAveragePool": "mean",
}
_PAIRS: dict[str, op.Operation] = {
    "Add": op.Add(1),
    "Sub": op.Add(-1),
    "Mul": op.Gate(2),
    "Min": op.Gate(2),
    "Max": op.Gate(1),
}
_RESHAPES = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"}
_REPEATS = {"Expand", "Tile"}
_SELECTIONS = {"Gather", "GatherElements", "GatherND", "Slice", "Split", "MaxPool", *_REPEATS}


def describe_all(graph: FloatGraph, seen: Mapping[str, Observed]) -> op.Operations:
    return {operator: describe(operator, graph, seen) for operator in graph.operators}


def describe(
    operator: Operator, graph: FloatGraph, seen: Mapping[str, Observed]
) -> op.Operation | None:
    """The operator as one of the chip's operations, or None if it is none of them."""
    kind, operands = operator.type, graph.operands(operator)
    result = seen[operator.outputs[0]]
    if not operands or not all(each.dtype == np.float32 for each in (seen[operands[0]], result)):
        return None
    if kind == "MaxPool" and any(map(graph.is_used, operator.outputs[1:])):  # its indices
        return None
    shape = seen[operands[0]].shape
    constants = [graph.constants.get(name) for name in operator.inputs]
    if not all(np.isfinite(each).all() for each in constants if each is not None):
        return None  # a mask of −inf, for instance
    if operator.is_kernel:
        return _kernel(kind, constants[1:], operator.attributes)
    if kind in ("Add", "Sub", "Mul", "Div", "Max", "Min"):
        return _elementwise(kind, constants)
    if kind == "Concat":
        dim = operator.attributes["axis"] % len(shape)
        return op.Concat(dim) if len(operands) == len(constants) else None
    if kind in ("MatMul", "Einsum") and len(operands) == 1:
        return _product(operator, constants, shape)
    if constants[0] is not None:
        return None
    if math.prod(shape) == math.prod(result.shape):
        picks_only_one = kind == "Gather" and shape[operator.attributes.get("axis", 0)] == 1
        reduces_nothing = kind.startswith("Reduce") and kind in _REDUCTIONS
        if kind in _RESHAPES | _REPEATS or picks_only_one or reduces_nothing:
            return op.Reshape()
    if kind == "Transpose":
        return op.Transpose(tuple(operator.attributes.get("perm", reversed(range(len(shape))))))
    if len(operands) == 1 and (fixed := _with_constants(operator, constants, shape, result.shape)):
        return fixed
    return op.Selection() if kind in _SELECTIONS else None


def _kernel(kind: str, arrays: list[Any], settings: dict[str, Any]) -> op.Operation | None:
    if any(each is None for each in arrays):
        return None
    if kind == "fire":
        return op.Neurons(**settings)
    if kind == "delay":
        return op.Delay(_compact(arrays[0]))
    if kind == "cuba" and settings["output"] == Output.SPIKES:
        current_decay, voltage_decay, bias = map(_compact, arrays)
        return op.FixedNeurons(
            threshold=settings["level"] / settings["state_scale"],
            voltage_decay=voltage_decay[0] / DECAY_UNITY,
            current_decay=current_decay[0] / DECAY_UNITY,
            soft_reset=False,
            grid=settings["state_scale"] / (1 << STATE_SHIFT),
            level=settings["level"],
            gain=settings["gain"],
            bias=bias.astype(np.float64),
            uniform=current_decay.size == voltage_decay.size == 1,
        )
    return op.Raster() if kind == "require_spikes" else None


def _compact(values: np.ndarray) -> np.ndarray:
    return values[:1] if np.all(values == values[0]) else values


def _elementwise(kind: str, constants: list[np.ndarray | None]) -> op.Operation | None:
    if len(constants) != 2:
        return None
    first, second = constants
    constant = second if first is None else first
    if constant is None:
        return _PAIRS.get(kind)
    value, one, zero = constant.astype(np.float64), np.ones(()), np.zeros(())
    if kind == "Add":
        return op.Affine(one, value)
    if kind == "Sub":
        return op.Affine(one, -value) if first is None else op.Affine(-one, value)
    if kind == "Mul":
        return op.Affine(value, zero)
    return op.Affine(1 / value, zero) if kind == "Div" and first is None and value.all() else None


def _product(operator: Operator, constants: list[Any], shape: tuple[int, ...]) -> op.Linear | None:
    """A product with a fixed matrix, on either side, that leaves the other dimensions in place."""
    side = int(constants[0] is None)
    if len(constants) != 2 or (weight := constants[side].astype(np.float64)).ndim != 2:
        return None
    equation = operator.attributes.get("equation", b"").decode().replace(" ", "")
    if operator.type == "MatMul":
        equation = "...i,io->...o" if side else "oi,...ij->...oj"
    *terms, result = re.split(",|->", equation)
    if len(terms) != 2:
        return None
    matrix, operand = terms[side], terms[1 - side]
    if matrix[1] not in operand:
        matrix, weight = matrix[::-1], weight.T
    unnamed = "." * (len(shape) - len(operand.replace("...", "")))
    dims = operand.replace("...", unnamed)
    plain = matrix[0] not in operand and operand.count(matrix[1]) == 1 and len(dims) == len(shape)
    if not plain or result != operand.replace(matrix[1], matrix[0]):
        return None
    return op.Linear(weight, np.zeros(len(weight)), dims.index(matrix[1]))


def _with_constants(
    operator: Operator,
    constants: list[np.ndarray | None],
    shape: tuple[int, ...],
    result: tuple[int, ...],
) -> op.Operation | None:
    """Operators whose first input alone varies."""
    kind, attributes = operator.type, operator.attributes
    given = [each.astype(np.float64) for each in constants if each is not None]
    if kind == "Neg":
        return op.Affine(-np.ones(()), np.zeros(()))
    if kind == "BatchNormalization" and not attributes.get("training_mode"):
        weight, bias, mean, variance = (each.reshape(-1, *[1] * len(shape[2:])) for each in given)
        gain = weight / np.sqrt(variance + attributes.get("epsilon", 1e-5))
        return op.Affine(gain, bias - mean * gain)
    if kind == "Gemm" and not attributes.get("transA"):
        weight = given[0] if attributes.get("transB") else given[0].T
        bias = given[1] * attributes.get("beta", 1) if len(given) > 1 else np.zeros(1)
        if bias.ndim < 2 or len(bias) == 1:
            bias = np.broadcast_to(bias.ravel(), len(weight))
            return op.Linear(weight * attributes.get("alpha", 1), bias, 1)
    if any(attributes.get("pads", ())):
        return None
    if kind == "Conv" and given[0][0, 0].size == 1 and shape[2:] == result[2:]:
        groups = np.split(given[0].reshape(result[1], -1), attributes.get("group", 1))
        bias = given[1] if len(given) > 1 else np.zeros(result[1])
        return op.Linear(block_diag(*groups), bias, 1)
    if kind.startswith("Reduce") and kind in _REDUCTIONS:
        dims = given[0].astype(int).ravel() % len(shape) if given else range(len(shape))
        return op.Reduce(_REDUCTIONS[kind], tuple(sorted(map(int, dims))))
    if kind in _REDUCTIONS:  # a pooling layer, whose window may take in whole dimensions
        window = dict(enumerate(attributes.get("kernel_shape", shape[2:]), start=2))
        whole = tuple(dim for dim, size in window.items() if size == shape[dim])
        if all(window[dim] == 1 and result[dim] == shape[dim] for dim in window.keys() - whole):
            return op.Reduce(_REDUCTIONS[kind], whole)
    return None
