"""The ways to cut one circuit into cores, from the fewest cores to the fastest step.

A step lasts as long as its slowest core, so each plan aims at one pace, and cuts every population
as cheaply as keeps up with it. Costs here are forecasts from mean rates.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from p2s.errors import TargetError
from p2s.hw_profiles.schema import Target
from p2s.program.circuit import Circuit, Connection, Population
from p2s.program.mapping import memory
from p2s.program.mapping.rates import Rate

PACES = np.append(1.2 ** np.arange(42), 1e12)
"""Step times to aim at, in barriers. The last one asks for the fewest cores."""


class Cut(NamedTuple):
    """Lane groups and channel parts. A part may have up to `widest` channels."""

    groups: int
    parts: int
    widest: int


@dataclass(frozen=True, eq=False)
class Plan:
    """`table` has a `Cut` for each population on the chip. `step_s` is on one chip, and on more."""

    circuit: Circuit
    table: np.ndarray
    cores: int
    step_j: float
    step_s: tuple[float, float]

    @property
    def cuts(self) -> dict[str, Cut]:
        rows = zip(self.circuit.on_chip, self.table.tolist(), strict=True)
        return {population.name: Cut(*row) for population, row in rows}


class _Choice(NamedTuple):
    """For each pace: a population's cut, and what it then costs."""

    cut: np.ndarray
    step_pj: np.ndarray
    update_ns: np.ndarray
    receive_ns: np.ndarray
    duty: float


def make_plans(circuit: Circuit, rates: Mapping[str, Rate], target: Target) -> list[Plan]:
    """Distinct plans, the one with the fewest cores last. Raises if one neuron is too large."""
    chosen: dict[str, _Choice] = {}
    for population in _targets_first(circuit):
        chosen[population.name] = _choose(circuit, population, chosen, rates, target)
    choices = [chosen[population.name] for population in circuit.on_chip]
    tables = np.stack([choice.cut for choice in choices], axis=1)
    cores = (tables[..., 0] * tables[..., 1]).sum(axis=1)
    step_j = np.sum([choice.step_pj for choice in choices], axis=0) * 1e-12
    time = target.time
    alone, together = (
        (_work_ns(choices, max(barrier_ns - time.sync_ns, 0)) + time.sync_ns) * 1e-9
        for barrier_ns in (time.barrier_ns, time.multichip_barrier_ns)
    )
    distinct = np.append((tables[:-1] != tables[1:]).any(axis=(1, 2)), True)
    return [
        Plan(circuit, tables[pace], int(cores[pace]), step_j[pace], (alone[pace], together[pace]))
        for pace in np.flatnonzero(distinct)
    ]


def _targets_first(circuit: Circuit) -> list[Population]:
    """A population's output axons depend on how its targets are cut."""
    order: dict[str, Population] = {}
    waiting = list(circuit.on_chip)
    while waiting:
        population = waiting.pop()
        targets = [connection.target for connection in circuit.out_of(population.name)]
        # Only a latch or a carry's loop leads back to itself or to an earlier population.
        later = [
            other
            for other in targets
            if other.lag > population.lag or (population.keeps_time and other is not population)
        ]
        if undecided := [other for other in later if other.name not in order]:
            waiting += [population, *undecided]
        else:
            order.setdefault(population.name, population)
    return list(order.values())


def _choose(
    circuit: Circuit,
    population: Population,
    chosen: Mapping[str, _Choice],
    rates: Mapping[str, Rate],
    target: Target,
) -> _Choice:
    """Arrays here are [paces, shapes], or broadcast to that."""
    energy, time = target.energy, target.time
    lanes, channels = _shapes(population, target.core.neurons)
    groups, parts = -(-population.lanes // lanes), -(-population.channels // channels)
    cuts = {name: (choice.cut[:, :1], choice.cut[:, 1:2]) for name, choice in chosen.items()}
    reached = memory.cores_reached(circuit, population, cuts | {population.name: (groups, parts)})
    fits = _fitting(circuit, population, lanes, channels, reached, target)

    own = rates[population.name]
    spikes = own.chance.mean() * own.duty
    per_neuron_ns = time.update_ns + spikes * (time.spike_ns + reached * time.message_out_ns)
    update_ns = lanes * channels * per_neuron_ns
    receive_pj, receive_ns = _receiving(circuit, population, lanes, channels, rates, target)
    own_pj = population.size * (energy.update_pj + spikes * energy.spike_pj)
    step_pj = (own_pj + receive_pj) * energy.scale
    duty = max((rates[each.source.name].duty for each in circuit.into(population.name)), default=0)

    pace_ns = PACES[:, None] * time.barrier_ns
    mean_ns = np.where(fits, np.maximum(update_ns, receive_ns * duty), np.inf)
    keeps_up = mean_ns <= np.maximum(pace_ns, mean_ns.min(axis=-1, keepdims=True))
    # A core costs its share of the static power, which is never quite free.
    static_pj = groups * parts * pace_ns * 1e3 * max(energy.static_w, 1e-6) / target.chip.cores
    best = np.where(keeps_up, step_pj + static_pj, np.inf).argmin(axis=1)
    widest = np.where(fits & (lanes == lanes[best, None]), channels, 0).max(axis=1)
    cut = np.stack([groups[best], parts[best], widest], axis=1)
    update_ns = np.broadcast_to(update_ns, keeps_up.shape)[np.arange(len(PACES)), best]
    return _Choice(cut, step_pj[best], update_ns, receive_ns[best], duty)


def _shapes(population: Population, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The lanes and channels that an even cut can leave on a core, from 1 × 1 up."""
    sizes = [
        np.unique(-(-n // np.arange(1, n + 1))) for n in (population.lanes, population.channels)
    ]
    lanes, channels = np.nonzero(np.outer(*sizes) <= most)
    return sizes[0][lanes], sizes[1][channels]


def _fitting(
    circuit: Circuit,
    population: Population,
    lanes: np.ndarray,
    channels: np.ndarray,
    reached: np.ndarray | int,
    target: Target,
) -> np.ndarray:
    """Which shapes a core can hold."""
    usage = memory.usage(circuit, population, lanes, channels, reached, target)
    fits = np.ones(len(lanes), bool)
    for resource, limit in memory.limits(target.core).items():
        need = usage[resource] + np.zeros_like(lanes)
        if (least := need[..., 0].max()) > limit:
            remedy = "feed fewer neurons" if resource == "output_axons" else "have fewer inputs"
            raise TargetError(
                f"{population.layer}: one neuron needs {least:,} {memory.RESOURCES[resource]}, and "
                f"a core of {target.name} has {limit:,}; let the layer {remedy}"
            )
        fits = fits & (need <= limit)
    return fits


def _receiving(
    circuit: Circuit,
    population: Population,
    lanes: np.ndarray,
    channels: np.ndarray,
    rates: Mapping[str, Rate],
    target: Target,
) -> tuple[np.ndarray, np.ndarray]:
    """By shape: the input's unscaled picojoules in a mean step, and its time in a busy one."""
    energy, time = target.energy, target.time
    groups, parts = -(-population.lanes // lanes), -(-population.channels // channels)
    picojoules, core_ns, link_ns = np.zeros((3, len(lanes)))
    for connection in circuit.into(population.name):
        rate, kind = rates[connection.source.name], connection.kind
        ops, messages = _inflow(connection, rate, parts)
        op_pj, op_ns = getattr(energy, f"{kind}_op_pj"), getattr(time, f"{kind}_op_ns")
        picojoules += rate.duty * (ops * op_pj + messages * energy.message_pj)
        share = lanes / population.lanes * _peak(rate, connection.source.lanes / groups, groups)
        core_ns += share * ops * channels / population.channels * op_ns
        core_ns += share * messages / parts * time.message_in_ns
        if connection.source.role != "input":
            link_ns += share * messages / _entries(parts, target) * time.mesh_link_ns
    return picojoules, np.maximum(core_ns, link_ns)


def _inflow(connection: Connection, rate: Rate, parts: np.ndarray) -> tuple[float, np.ndarray]:
    """The operations and the messages of a working step, with the target in so many `parts`."""
    fan_out, lanes = connection.fan_out(), connection.source.lanes
    if connection.process == "Sparse":
        parts = np.minimum(parts, fan_out.max())
    return lanes * float(rate.chance @ fan_out), lanes * rate.chance.sum() * parts


def _peak(rate: Rate, lanes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The busiest of `groups` groups of `lanes` lanes, over their mean: a normal maximum."""
    return 1 + rate.spread * np.sqrt(2 * np.log(groups) / np.maximum(lanes, 1))


def _entries(cores: np.ndarray, target: Target) -> np.ndarray:
    """The links that lead into a square of so many cores from one side."""
    return np.sqrt(cores / target.chip.cores_per_router).clip(1, target.chip.mesh_height)


def _work_ns(choices: list[_Choice], least_ns: float) -> np.ndarray:
    """In a mean step. Populations that work now and then hold up those steps alone."""
    duty = np.array([choice.duty for choice in choices])[:, None]
    receive = np.array([choice.receive_ns for choice in choices])
    update = np.array([choice.update_ns for choice in choices])
    always = np.maximum(update, receive * (duty == 1)).max(axis=0).clip(least_ns)
    excess = (receive - always).clip(0)
    return always + np.minimum((duty * excess).sum(axis=0), excess.max(axis=0))
