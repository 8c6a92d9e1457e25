"""A captured model: ONNX operators, among which the p2s kernels stay opaque."""

from ast import literal_eval
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from p2s.program.program import FloatStage, KernelStage

KERNEL_DOMAIN = "p2s"
OPSET = 18
_IR_VERSION = 8  # the oldest that holds this opset, so that old runtimes load the stages


@dataclass(frozen=True, eq=False)
class Operator:
    """`module` is the path of the PyTorch module that made the call, as in "encoder.0.norm"."""

    proto: onnx.NodeProto
    module: str

    @property
    def type(self) -> str:
        return self.proto.op_type

    @property
    def is_kernel(self) -> bool:
        return self.proto.domain == KERNEL_DOMAIN

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """Omitted optional inputs are empty names."""
        return tuple(self.proto.input)

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        return tuple(filter(None, self.proto.output))

    @cached_property
    def attributes(self) -> dict[str, Any]:
        if self.is_kernel:
            return {each.name: literal_eval(each.s.decode()) for each in self.proto.attribute}
        return {each.name: helper.get_attribute_value(each) for each in self.proto.attribute}


@dataclass(frozen=True, eq=False)
class FloatGraph:
    """`data_dependent` has, by tensor and axis, the names of the sizes that kernels decide."""

    operators: tuple[Operator, ...]
    constants: dict[str, np.ndarray]
    inputs: tuple[str, ...]
    output: str
    data_dependent: dict[str, dict[int, tuple[str, ...]]]

    def sizes_from_data(self, tensors: Iterable[str]) -> set[str]:
        axes = (self.data_dependent.get(name, {}) for name in tensors)
        return {size for each in axes for sizes in each.values() for size in sizes}

    def operands(self, operator: Operator) -> tuple[str, ...]:
        """The operator's inputs that are not constant."""
        return tuple(name for name in operator.inputs if name and name not in self.constants)

    def is_used(self, tensor: str) -> bool:
        return tensor == self.output or bool(self.consumers[tensor])

    @cached_property
    def consumers(self) -> Mapping[str, list[Operator]]:
        consumers = defaultdict(list)
        for operator in self.operators:
            for name in dict.fromkeys(self.operands(operator)):
                consumers[name].append(operator)
        return consumers


def kernel_stage(operator: Operator) -> KernelStage:
    return KernelStage(operator.type, operator.inputs, operator.outputs, operator.attributes)


def float_stage(
    operators: Sequence[Operator],
    constants: Mapping[str, np.ndarray],
    inputs: Mapping[str, tuple[np.dtype, int]],
    outputs: Iterable[str],
) -> FloatStage:
    """The operators as an ONNX model of their own, for `inputs` of the given type and rank."""
    outputs = tuple(outputs)
    used = dict.fromkeys(name for operator in operators for name in operator.inputs)
    graph = helper.make_graph(
        [operator.proto for operator in operators],
        "stage",
        list(_declared(inputs)),
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(constants[name], name) for name in used if name in constants],
    )
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=_IR_VERSION
    )
    return FloatStage(model.SerializeToString(), tuple(inputs), outputs)


def _declared(inputs: Mapping[str, tuple[np.dtype, int]]) -> Iterator[onnx.ValueInfoProto]:
    for name, (dtype, rank) in inputs.items():
        element = helper.np_dtype_to_tensor_dtype(dtype)
        yield helper.make_tensor_value_info(name, element, [None] * rank)
