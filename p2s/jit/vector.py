"""A numba type for vectors that stay in registers, with the arithmetic operators.

Vectors may have any number of lanes. LLVM splits them into the registers that the processor has,
so no instruction set is assumed. A scalar operand takes the vector's element type, integers wrap,
and a comparison gives a mask: a vector of booleans.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import lower_builtin, models, register_model, type_callable

intrinsic: Any = extending.intrinsic
"""numba's own annotations keep the typing context among the arguments that callers pass."""

Vector = Any
"""Marks a vector in a kernel's annotations."""


class VectorType(types.Type):
    def __init__(self, dtype: types.Type, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")

    @property
    def floating(self) -> bool:
        return isinstance(self.dtype, types.Float)

    @property
    def signed(self) -> bool:
        return getattr(self.dtype, "signed", False)


@register_model(VectorType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.lanes))


def shuffle(builder: Any, first: Any, second: Any, picks: Any) -> Any:
    """The lanes `picks` of `first` followed by `second`."""
    picks = list(picks)
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(picks))(picks))


def concatenate(builder: Any, parts: list[Any]) -> Any:
    """The lanes of all `parts`, of which there are a power of two."""
    while len(parts) > 1:
        both = range(2 * parts[0].type.count)
        parts = [shuffle(builder, parts[at], parts[at + 1], both) for at in range(0, len(parts), 2)]
    return parts[0]


def convert(context: Any, builder: Any, value: Any, source: types.Type, kind: VectorType) -> Any:
    """`value`, a scalar or a vector of type `source`, as a vector of type `kind`."""
    target = context.get_value_type(kind)
    if not isinstance(source, VectorType):
        scalar = context.cast(builder, value, source, kind.dtype)
        first = builder.insert_element(target(ir.Undefined), scalar, ir.IntType(32)(0))
        return shuffle(builder, first, first, [0] * kind.lanes)
    if value.type == target:
        return value
    if source.floating:
        return builder.fptosi(value, target)
    if kind.floating:
        return (builder.sitofp if source.signed else builder.uitofp)(value, target)
    if target.element.width < value.type.element.width:
        return builder.trunc(value, target)
    return (builder.sext if source.signed else builder.zext)(value, target)


def common_type(first: types.Type, second: types.Type) -> VectorType | None:
    """The type in which two operands meet. A mask counts as zeros and ones beside a number."""
    if not isinstance(first, VectorType):
        return common_type(second, first) if isinstance(second, VectorType) else None
    if isinstance(second, types.Number):
        counted = first.dtype == types.boolean
        return VectorType(types.unliteral(second), first.lanes) if counted else first
    return first if first == second else None


def _compare(builder: Any, kind: VectorType, relation: str, left: Any, right: Any) -> Any:
    if kind.floating:
        compare = builder.fcmp_unordered if relation == "!=" else builder.fcmp_ordered
    else:
        compare = builder.icmp_signed if kind.signed else builder.icmp_unsigned
    return compare(relation, left, right)


def _define(function: Any, emit: Callable[..., Any], gives_mask: bool = False) -> None:
    @type_callable(function)
    def typing(context: Any) -> Any:
        def typer(left: types.Type, right: types.Type) -> VectorType | None:
            kind = common_type(left, right)
            return VectorType(types.boolean, kind.lanes) if kind and gives_mask else kind

        return typer

    @lower_builtin(function, VectorType, VectorType)
    @lower_builtin(function, VectorType, types.Number)
    @lower_builtin(function, types.Number, VectorType)
    def lowering(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = common_type(*signature.args)
        assert kind is not None
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, kind, *(convert(context, builder, *pair, kind) for pair in pairs))


def _arithmetic(name: str, signed: str, unsigned: str, floating: str = "") -> None:
    def emit(builder: Any, kind: VectorType, left: Any, right: Any) -> Any:
        instruction = floating if kind.floating else signed if kind.signed else unsigned
        return getattr(builder, instruction)(left, right)

    _define(getattr(operator, f"__{name}__"), emit)
    _define(getattr(operator, f"__i{name}__"), emit)


def _comparison(function: Any, relation: str) -> None:
    def emit(builder: Any, kind: VectorType, left: Any, right: Any) -> Any:
        return _compare(builder, kind, relation, left, right)

    _define(function, emit, gives_mask=True)


def _extreme(function: Any, relation: str) -> None:
    def emit(builder: Any, kind: VectorType, left: Any, right: Any) -> Any:
        return builder.select(_compare(builder, kind, relation, left, right), left, right)

    _define(function, emit)


def minimum(left: Vector, right: Vector) -> Vector:
    """The lesser of each pair of lanes. For kernels only."""
    raise NotImplementedError


def maximum(left: Vector, right: Vector) -> Vector:
    """The greater of each pair of lanes. For kernels only."""
    raise NotImplementedError


_arithmetic("add", "add", "add", "fadd")
_arithmetic("sub", "sub", "sub", "fsub")
_arithmetic("mul", "mul", "mul", "fmul")
_arithmetic("lshift", "shl", "shl")
_arithmetic("rshift", "ashr", "lshr")
_arithmetic("and", "and_", "and_")
_arithmetic("or", "or_", "or_")
_comparison(operator.lt, "<")
_comparison(operator.le, "<=")
_comparison(operator.eq, "==")
_comparison(operator.ne, "!=")
_comparison(operator.ge, ">=")
_comparison(operator.gt, ">")
_extreme(minimum, "<")
_extreme(maximum, ">")
