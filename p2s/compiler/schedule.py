"""Ordering host operators and chip segments into as few stages as possible."""

from collections.abc import Mapping, Sequence

from p2s.compiler.float_graph import FloatGraph, Operator, float_stage, kernel_stage
from p2s.compiler.observe import Observed
from p2s.program.program import ChipStage, Stage


def schedule(
    graph: FloatGraph,
    host: Sequence[Operator],
    chip: Sequence[ChipStage],
    seen: Mapping[str, Observed],
) -> tuple[Stage, ...]:
    """Kernels and segments run as soon as they can, and float work only once they wait for it."""
    host = needed_for(host, {graph.output, *(name for stage in chip for name in stage.inputs)})
    floats = [operator for operator in host if not operator.is_kernel]
    others: list[Stage] = [*(kernel_stage(each) for each in host if each.is_kernel), *chip]
    ready = {*graph.inputs, *graph.constants, ""}
    stages: list[Stage] = []
    while floats or others:
        if stage := next((each for each in others if ready.issuperset(each.inputs)), None):
            others.remove(stage)
        else:
            taken = _awaited(floats, others, ready) if others else floats
            assert taken, "the graph has no cycle, so something is always ready"
            floats = [operator for operator in floats if operator not in taken]
            later = {name for item in (*floats, *others) for name in item.inputs} | {graph.output}
            stage = _merged(graph, taken, later, seen)
        stages.append(stage)
        ready.update(stage.outputs)
    return tuple(stages)


def _awaited(floats: list[Operator], others: list[Stage], ready: set[str]) -> list[Operator]:
    """The float work for those of `others` that wait for nothing else."""
    within_reach = set(ready)
    for operator in floats:
        if within_reach.issuperset(operator.inputs):
            within_reach.update(operator.outputs)
    next_up = [stage for stage in others if within_reach.issuperset(stage.inputs)]
    return needed_for(floats, {name for stage in next_up for name in stage.inputs})


def needed_for(operators: Sequence[Operator], wanted: set[str]) -> list[Operator]:
    """Those of `operators` that the `wanted` tensors depend on."""
    needed = []
    for operator in reversed(operators):
        if wanted.intersection(operator.outputs):
            wanted.update(operator.inputs)
            needed.append(operator)
    return needed[::-1]


def _merged(
    graph: FloatGraph, operators: list[Operator], later: set[str], seen: Mapping[str, Observed]
) -> Stage:
    made = [name for operator in operators for name in operator.outputs]
    inputs = {
        name: (seen[name].dtype, len(seen[name].shape))
        for operator in operators
        for name in graph.operands(operator)
        if name not in made
    }
    return float_stage(operators, graph.constants, inputs, filter(later.__contains__, made))
