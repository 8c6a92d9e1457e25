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
    """Each turn takes all the float work that is ready, then what that lets run."""
    host = _needed(host, {graph.output, *(name for stage in chip for name in stage.inputs)})
    floats = [operator for operator in host if not operator.is_kernel]
    others: list[Stage] = [*(kernel_stage(each) for each in host if each.is_kernel), *chip]
    ready = {*graph.inputs, *graph.constants, ""}
    stages: list[Stage] = []
    while floats or others:
        before, taken = len(ready), []
        for operator in floats:
            if ready.issuperset(operator.inputs):
                taken.append(operator)
                ready.update(operator.outputs)
        floats = [operator for operator in floats if operator not in taken]
        if taken:
            later = {name for item in (*floats, *others) for name in item.inputs} | {graph.output}
            stages.append(_merged(graph, taken, later, seen))
        while stage := next((each for each in others if ready.issuperset(each.inputs)), None):
            others.remove(stage)
            stages.append(stage)
            ready.update(stage.outputs)
        assert len(ready) > before, "the graph has no cycle, so something is always ready"
    return tuple(stages)


def _needed(operators: Sequence[Operator], wanted: set[str]) -> list[Operator]:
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
