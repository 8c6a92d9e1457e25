"""From a module to its graph, through torch.export and ONNX."""

import contextlib
import io
import logging
import re
import warnings
from ast import literal_eval
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxscript
import torch
from onnx import numpy_helper
from onnxscript import ir

from p2s.compiler.float_graph import KERNEL_DOMAIN, OPSET, FloatGraph, Operator, float_stage
from p2s.compiler.tracing_aids import aided
from p2s.errors import CompileError, P2SError
from p2s.program.kernels import KERNELS
from p2s.runtime.host import open_host_stage

_DATA_DEPENDENT = re.compile(r"\bu\d+\b")  # how torch names a size that only the data decides
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


def capture(module: torch.nn.Module, example: Sequence[np.ndarray], batched: bool) -> FloatGraph:
    """The graph of `module`. When `batched`, the first axis of each input may have any size."""
    try:
        with _hushed():
            model = _export(module, example, batched)
    except P2SError:
        raise
    except Exception as error:  # tracing runs the user's code, so anything may be raised
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise CompileError(f"torch.export cannot trace {type(module).__name__}: {cause}") from error
    graph = model.graph
    constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    operators = []
    for operator in map(_operator, graph.node):
        _refuse_randomness(operator, constants)
        if operator.is_kernel or not set(filter(None, operator.inputs)) <= set(constants):
            operators.append(operator)
        else:
            stage = float_stage([operator], constants, {}, operator.outputs)
            constants.update(zip(operator.outputs, open_host_stage(stage)(), strict=True))
    if graph.output[0].name in constants:
        raise CompileError("the model's output does not depend on its input")
    data_dependent = {
        value.name: {
            axis: tuple(names)
            for axis, size in enumerate(value.type.tensor_type.shape.dim)
            if (names := _DATA_DEPENDENT.findall(size.dim_param))
        }
        for value in (*graph.value_info, *graph.output)
    }
    inputs = tuple(value.name for value in graph.input)
    return FloatGraph(tuple(operators), constants, inputs, graph.output[0].name, data_dependent)


def _export(module: torch.nn.Module, example: Sequence[np.ndarray], batched: bool) -> Any:
    tensors = tuple(torch.tensor(array) for array in example)
    shapes: Any = torch.export.ShapesCollection()
    if batched:
        tensors = tuple(torch.cat([tensor, tensor]) for tensor in tensors)  # 1 would be fixed
        for tensor in tensors:
            shapes[tensor] = {0: torch.export.Dim.DYNAMIC}
    with torch.no_grad(), aided(module):
        exported = torch.export.export(module, tensors, dynamic_shapes=shapes, strict=False)
    kernels = {
        node.target
        for node in exported.graph.nodes
        if getattr(node.target, "namespace", None) == KERNEL_DOMAIN
    }
    converted = torch.onnx.export(
        exported,
        dynamo=True,
        verbose=False,
        optimize=False,
        opset_version=OPSET,
        custom_translation_table={kernel: _opaque(kernel) for kernel in kernels},
    )
    assert converted is not None
    with _small_constants_kept(converted.model):
        converted.optimize()
    return converted.model_proto


@contextlib.contextmanager
def _small_constants_kept(model: ir.Model) -> Iterator[None]:
    """Hides the likes of `x + 1e-8` and `x * 1.000001`, which the optimiser takes for `x`."""
    onnxscript.optimizer.inline(model)
    onnxscript.optimizer.fold_constants(model)
    hidden = {node: node.op_type for node in model.graph if _is_nearly_neutral(node)}
    for node in hidden:
        node.op_type = f"Hidden{node.op_type}"
    yield
    for node, op_type in hidden.items():
        node.op_type = op_type


def _is_nearly_neutral(node: ir.Node) -> bool:
    if node.op_type not in _NEUTRAL:
        return False
    constants = (each.const_value for each in node.inputs if each is not None)
    numbers = (each.numpy().item() for each in constants if each is not None and each.size == 1)
    return any(0 < abs(each - _NEUTRAL[node.op_type]) < 1e-4 for each in numbers)


def _opaque(kernel: Any) -> Callable[..., Any]:
    """Translates a call of `kernel` into one ONNX node, with its settings as attributes."""
    schema = kernel._schema

    def translate(*arguments: Any, **keywords: Any) -> Any:
        given = {each.name: each.default_value for each in schema.arguments}
        given |= dict(zip(given, arguments, strict=False)) | keywords
        node = ir.node(
            schema.name.partition("::")[2],
            [value for value in given.values() if isinstance(value, ir.Value)],
            # as text, because ONNX would round a float attribute to 32 bits
            {name: repr(value) for name, value in given.items() if not isinstance(value, ir.Value)},
            domain=KERNEL_DOMAIN,
            num_outputs=len(schema.returns),
        )
        onnxscript.evaluator.default().nodes.append(node)  # type: ignore[attr-defined]
        return node.outputs if len(node.outputs) > 1 else node.outputs[0]

    return translate


def _operator(node: onnx.NodeProto) -> Operator:
    notes = {entry.key: entry.value for entry in node.metadata_props}
    scopes = literal_eval(notes.get("pkg.torch.onnx.name_scopes", "[]"))
    module = scopes[-2] if len(scopes) > 2 else ""
    # The notes hold stack traces, whose paths have no place in a program that is passed on.
    node.ClearField("metadata_props")
    node.ClearField("doc_string")
    if node.domain == KERNEL_DOMAIN and node.op_type not in KERNELS:
        raise CompileError(f"{module}: p2s::{node.op_type} is not one of the p2s kernels")
    if any(each.type == onnx.AttributeProto.GRAPH for each in node.attribute):
        raise CompileError(f"{module or 'the model'}: branches or loops on its data; unroll that")
    return Operator(node, module)


def _refuse_randomness(operator: Operator, constants: Mapping[str, np.ndarray]) -> None:
    drops = operator.type == "Dropout" and any(map(constants.get, operator.inputs[2:]))
    if drops or operator.type.startswith(("Random", "Bernoulli", "Multinomial")):
        raise CompileError(
            f"{operator.module or 'the model'} draws random numbers, and so gives a new output at "
            "each call; give dropout training=self.training, and sample with "
            "p2s.models.farthest_points"
        )


@contextlib.contextmanager
def _hushed() -> Iterator[None]:
    """The exporters warn of their own internals, and print whole graphs when they fail."""
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)
