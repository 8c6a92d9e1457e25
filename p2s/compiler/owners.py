"""Telling apart the clouds in a batch when their numbers of rows differ."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from p2s.compiler.float_graph import FloatGraph
from p2s.compiler.observe import Observed, typical
from p2s.program.kernels import OWNERS
from p2s.program.program import ChipStage


def with_owners(
    graph: FloatGraph, stages: Sequence[ChipStage], seen: Mapping[str, Observed]
) -> list[ChipStage]:
    """Give each segment that has one row for each point of a level that level's owners."""
    owners = {
        size: name
        for operator in graph.operators
        if operator.is_kernel and operator.type in OWNERS
        for name in [operator.outputs[OWNERS[operator.type]]]
        for size in graph.sizes_from_data([name])
    }

    def find(stage: ChipStage) -> str | None:
        sizes = graph.sizes_from_data([*stage.inputs, *stage.outputs])
        name = owners.get(sizes.pop()) if len(sizes) == 1 else None
        return name if name and typical(seen[name].shape[0]) == stage.rows else None

    return [replace(stage, owners=find(stage)) for stage in stages]


def takes_batches(graph: FloatGraph, stages: Sequence[ChipStage]) -> bool:
    """Whether each cloud's spikes can be counted in a batch: by equal shares, or by owners."""
    return not graph.sizes_from_data(graph.data_dependent) or all(each.owners for each in stages)
