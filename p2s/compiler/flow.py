"""Where each tensor stands in the network: what comes before it, and what it goes on to feed."""

from collections.abc import Callable, Container, Mapping
from types import UnionType

from p2s.compiler import operations as op
from p2s.compiler.axes import Axes
from p2s.compiler.float_graph import Operator
from p2s.compiler.operands import reduction

_PASSING = op.Reshape | op.Transpose | op.Affine | op.Add | op.Concat | op.Delay
"""Operations that cost no neuron, because they fold into the synapses around them."""


class Flow:
    """Sets of tensors. One `feeds` what it reaches by way of passing operations alone."""

    def __init__(
        self,
        operations: op.Operations,
        axes: Mapping[str, Axes],
        unknown_neurons: Container[Operator],
    ) -> None:
        self._operations, self._axes = operations, axes
        self.after_neurons: set[str] = set()
        for operator, operation in operations.items():
            fires = isinstance(operation, op.Spiking) or operator in unknown_neurons
            if fires or self.after_neurons & set(operator.inputs):
                self.after_neurons.update(operator.outputs)
        self.before_neurons = self._upstream(self._is(op.Spiking), through=object)
        self.feeds_neurons = self._upstream(self._is(op.Neurons))
        self.feeds_fixed_neurons = self._upstream(self._is(op.FixedNeurons))
        self.feeds_chip = self._upstream(self._is(op.Spiking | op.Linear | op.Gate))
        self.feeds_pool = self._upstream(self._is_pool)

    def _is(self, kind: type | UnionType) -> Callable[[Operator], bool]:
        return lambda operator: isinstance(self._operations[operator], kind)

    def _is_pool(self, operator: Operator) -> bool:
        if not isinstance(operation := self._operations[operator], op.Reduce):
            return False
        operand, result = self._axes[operator.inputs[0]], self._axes[operator.outputs[0]]
        return reduction(operation, operand, result) is not None

    def _upstream(
        self, is_goal: Callable[[Operator], bool], through: type | UnionType = _PASSING
    ) -> set[str]:
        found: set[str] = set()
        for operator, operation in reversed([*self._operations.items()]):
            passes = isinstance(operation, through) and found & set(operator.outputs)
            if passes or is_goal(operator):
                found.update(operator.inputs)
        return found
