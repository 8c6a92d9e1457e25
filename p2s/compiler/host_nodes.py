"""The host's share of a model, in the user's own module names."""

from collections import defaultdict
from collections.abc import Mapping

from p2s.compiler import operations as op
from p2s.compiler.float_graph import Operator
from p2s.compiler.observe import Observed
from p2s.compiler.placement import Placement
from p2s.program.program import HostNode


def host_nodes(placement: Placement, seen: Mapping[str, Observed]) -> tuple[HostNode, ...]:
    """One entry for each module and reason, leaving out reshapes and arithmetic on indices."""
    groups: dict[tuple[str, str], list[Operator]] = defaultdict(list)
    for operator, reason in placement.reasons.items():
        moves = isinstance(placement.operations[operator], op.Reshape | op.Transpose)
        computes = seen[operator.outputs[0]].dtype.kind == "f" and operator.type != "Expand"
        if operator.is_kernel or (computes and not moves):
            groups[operator.module, reason].append(operator)
    return tuple(
        HostNode(
            module or ", ".join(dict.fromkeys(operator.type for operator in operators)),
            reason,
            sum(seen[operator.outputs[0]].macs for operator in operators),
        )
        for (module, reason), operators in groups.items()
    )
