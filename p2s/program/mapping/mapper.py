"""Mapping a whole program."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from p2s.errors import TargetError
from p2s.hw_profiles.schema import Target
from p2s.program.circuit import check_legal, lane_ladder, lower
from p2s.program.core_map import CoreMap, Splits
from p2s.program.mapping.placement import pack, place
from p2s.program.mapping.plans import Plan, make_plans
from p2s.program.mapping.rates import Rate, Values, node_rates, population_rates
from p2s.program.mapping.selection import Candidates, schedule, select
from p2s.program.program import ChipStage, Program

OBJECTIVES = ("energy", "latency", "cores")
"""A cloud's energy on the chips; its time on the chips and the host link; the fewest cores."""


def map_program(
    program: Program,
    traces: Iterable[Mapping[str, Values]],
    *,
    optimize: str | None = None,
    max_chips: int | None = None,
) -> Program:
    """`program` with lanes and a core map that suit the activity of some clouds.

    `traces` has each cloud's values by segment and node. The default objective is energy. But a
    program of single rows has no lanes, the only choice that Intel's compiler honours, so by
    default it is packed into the fewest cores, as that compiler would pack it.
    """
    stages, target = program.chip_stages, Target.model_validate(program.target)
    if optimize is None:
        optimize = "cores" if all(stage.rows == 1 for stage in stages) else "energy"
    if optimize not in OBJECTIVES:
        raise TargetError(f"cannot optimise for {optimize}: choose one of {', '.join(OBJECTIVES)}")
    if max_chips is not None and max_chips < 1:
        raise TargetError(f"cannot map to {max_chips} chips: allow at least one")
    rates = node_rates(traces)
    candidates = [_candidates(stage, rates[stage.segment.name], target) for stage in stages]
    loads = select(candidates, optimize, max_chips, target)

    def arrange(plan: Plan, first: int) -> Splits:
        check_legal(plan.circuit, target)
        expected = population_rates(plan.circuit, rates[plan.circuit.segment.name])
        return place(plan, first, expected, target)

    return _with_cores(program, optimize, loads, arrange, target)


def pack_program(program: Program, *, one_lane: bool = False) -> Program:
    """`program` in even cuts on the fewest consecutive cores, with no regard for activity.

    That is close to what Intel's compiler makes of it. It keeps its lanes, or takes the fewest.
    """
    target, plans = Target.model_validate(program.target), []
    for stage in program.chip_stages:
        circuit = lower(stage.segment, _ladder(stage)[0] if one_lane else stage.lanes)
        plans.append(make_plans(circuit, population_rates(circuit, {}), target)[-1])
    before = program.core_map
    chips = before.chips if before and before.reloaded_cores else target.board.chips
    loads = schedule(plans, chips, target)
    return _with_cores(program, "cores", loads, pack, target)


def _ladder(stage: ChipStage) -> list[int]:
    return lane_ladder(stage.segment, stage.rows) or [1]  # `lower` says why none will do


def _candidates(stage: ChipStage, rates: Mapping[str, Rate], target: Target) -> Candidates:
    plans: list[Plan] = []
    refusals = []
    for lanes in _ladder(stage):
        try:
            circuit = lower(stage.segment, lanes)
            plans += make_plans(circuit, population_rates(circuit, rates), target)
        except TargetError as refusal:
            refusals.append(refusal)
    if not plans:
        raise refusals[0]
    return Candidates(stage.rows, plans)


def _with_cores(
    program: Program,
    objective: str,
    loads: list[list[Plan]],
    arrange: Callable[[Plan, int], Splits],
    target: Target,
) -> Program:
    segments, lanes, most = {}, {}, 0
    for load in loads:
        first = 0
        for plan in load:
            name = plan.circuit.segment.name
            segments[name], lanes[name] = arrange(plan, first), plan.circuit.lanes
            first += plan.cores
        most = max(most, first)
    names = tuple(tuple(plan.circuit.segment.name for plan in load) for load in loads)
    core_map = CoreMap(objective, -(-most // target.chip.cores), segments, names)
    stages = tuple(
        replace(stage, lanes=lanes[stage.segment.name]) if isinstance(stage, ChipStage) else stage
        for stage in program.stages
    )
    return replace(program, stages=stages, core_map=core_map)
