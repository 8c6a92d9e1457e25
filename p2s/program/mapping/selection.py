"""Choosing one plan for each segment, and the number of chips that they share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from p2s.errors import TargetError
from p2s.hw_profiles.schema import Target
from p2s.program.circuit import Circuit
from p2s.program.mapping.plans import Plan

WORTH_MORE_CHIPS = 1.1
"""The fewest chips that come within this factor of the best are taken."""

WORTH_ALL_CORES = 0.01
"""The gain that it takes to fill otherwise free cores."""

MOST_GROWTH = 4
"""Unless the user allows more, no more than this many times the chips that a program needs."""


class Candidates(NamedTuple):
    """A segment's plans, and its rows for one cloud."""

    rows: int
    plans: list[Plan]


def select(
    segments: Sequence[Candidates], objective: str, max_chips: int | None, target: Target
) -> list[list[Plan]]:
    """The chosen plans, grouped into the loads that are on the chips together."""
    limit = min(max_chips or target.board.chips, target.board.chips)
    smallest = [_smallest(segment.plans, target) for segment in segments]
    needed = _chips(sum(plan.cores for plan in smallest), target)
    if needed > limit or objective == "cores" or not segments:
        return schedule(smallest, limit, target)
    most = limit if max_chips else min(limit, MOST_GROWTH * needed)
    table = _Table(segments, target)
    counts = np.unique(np.geomspace(needed, most, 12).round().astype(int)).tolist()
    results = []
    for chips in counts:
        cost, plans = table.best(chips, objective)
        if chips == needed or _chips(sum(plan.cores for plan in plans), target) == chips:
            results.append((cost, plans))  # only chips in use lend their spike counters
    least = min(cost for cost, _ in results)
    return [next(plans for cost, plans in results if cost <= least * WORTH_MORE_CHIPS)]


def schedule(plans: Sequence[Plan], chips: int, target: Target) -> list[list[Plan]]:
    """Fill the chips with consecutive segments, and load them anew when they are full."""
    room, loads = chips * target.chip.cores, list[list[Plan]]()
    for plan in plans:
        if plan.cores > room:
            raise TargetError(_too_large(plan, chips, target))
        if not loads or sum(other.cores for other in loads[-1]) + plan.cores > room:
            loads.append([])
        loads[-1].append(plan)
    return loads


def _smallest(plans: Sequence[Plan], target: Target) -> Plan:
    """The fewest cores, among the circuits with no more outputs than the host can hear."""
    heard = target.links[target.link].outputs_per_chip or np.inf
    return min(plans, key=lambda p: (max(p.circuit.outputs, heard), p.cores, p.circuit.lanes))


def _chips(cores: int, target: Target) -> int:
    return -(-cores // target.chip.cores)


def _too_large(plan: Plan, chips: int, target: Target) -> str:
    name, cut = max(plan.cuts.items(), key=lambda item: item[1].groups * item[1].parts)
    needed = _chips(plan.cores, target)
    remedy = "raise --max-chips to" if needed <= target.board.chips else "use a board with"
    return (
        f"{plan.circuit.segment.name} needs {plan.cores:,} cores at once ({name} takes "
        f"{cut.groups * cut.parts:,}), and {chips} × {target.name} has "
        f"{chips * target.chip.cores:,}; {remedy} {needed} chips, or narrow the layers"
    )


class _Table:
    """The forecasts for one cloud, as arrays [segments, plans].

    The cloud is on its own, so it pays for the steps that drain the pipeline. Otherwise the best
    circuit would be one lane for each row, which is only good with many clouds in flight.
    """

    def __init__(self, segments: Sequence[Candidates], target: Target) -> None:
        self.segments, self.target = segments, target
        figures = np.empty((9, len(segments), max(len(segment.plans) for segment in segments)))
        for row, segment in enumerate(segments):
            circuits = {plan.circuit for plan in segment.plans}
            shared = {circuit: self._shared(circuit, segment.rows) for circuit in circuits}
            columns = [(p.cores, p.step_j, *p.step_s, *shared[p.circuit]) for p in segment.plans]
            figures[:, row] = np.resize(columns, (figures.shape[2], 9)).T  # repeats, to pad
        self.cores, self.step_j, *self.step_s = figures[:4]
        self.steps, self.steps_alone, self.drain_j, self.link_s, self.outputs = figures[4:]

    def _shared(self, circuit: Circuit, rows: int) -> tuple[float, ...]:
        link_s = self.target.links[self.target.link].step_s(circuit.inputs + circuit.outputs)
        steps, energy = circuit.steps(rows), self.target.energy
        updates = circuit.latency * sum(population.size for population in circuit.on_chip)
        drain_j = updates * energy.update_pj * energy.scale * 1e-12
        return steps, steps + circuit.latency, drain_j, link_s, circuit.outputs

    def best(self, chips: int, objective: str) -> tuple[float, list[Plan]]:
        step_s = self.step_s[chips > 1]
        if objective == "energy":
            static_j = self.steps_alone * step_s * chips * self.target.energy.static_w
            cost = self.steps * self.step_j + self.drain_j + static_j
        else:
            cost = self.steps_alone * (step_s + self.link_s)
        if counters := self.target.links[self.target.link].outputs_per_chip:
            unavoidable = self.outputs.min(axis=1, keepdims=True)
            cost = np.where(self.outputs <= np.maximum(chips * counters, unavoidable), cost, np.inf)
        picks = _knapsack(cost, self.cores, chips * self.target.chip.cores)
        plans = [s.plans[pick % len(s.plans)] for s, pick in zip(self.segments, picks, strict=True)]
        return float(cost[np.arange(len(picks)), picks].sum()), plans


def _knapsack(cost: np.ndarray, cores: np.ndarray, room: int) -> np.ndarray:
    """A cheap column in each row, with no more than `room` cores in all.

    Cores are given the lowest price at which they suffice. What is left goes where it gains most.
    """
    rows = np.arange(len(cost))
    cost = cost / max(cost.min(axis=1).sum(), 1e-300) + WORTH_ALL_CORES * cores / room
    low, high = -30.0, 40.0
    for _ in range(20):
        price = (low + high) / 2
        fits = cores[rows, (cost + 2**price * cores).argmin(axis=1)].sum() <= room
        low, high = (low, price) if fits else (price, high)
    picks = (cost + 2**high * cores).argmin(axis=1)
    while True:
        affordable = cores - cores[rows, picks, None] <= room - cores[rows, picks].sum()
        gain = np.where(affordable, cost[rows, picks, None] - cost, 0)
        if gain.max() <= 0:
            return picks
        row, column = np.unravel_index(gain.argmax(), gain.shape)
        picks[row] = column
