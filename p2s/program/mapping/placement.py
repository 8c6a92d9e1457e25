"""Turning a plan into cores: where exactly to cut, and where on the mesh each core goes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from p2s.hw_profiles.schema import Chip, Target
from p2s.program.circuit import Circuit, Population
from p2s.program.core_map import Split, Splits
from p2s.program.mapping.mesh import Traffic, position, route
from p2s.program.mapping.plans import Cut, Plan
from p2s.program.mapping.projection import Projection
from p2s.program.mapping.rates import Rate


def pack(plan: Plan, first: int) -> Splits:
    """Even cuts, on consecutive cores from `first`."""
    splits = {}
    for name, cut in plan.cuts.items():
        population, cores = plan.circuit[name], cut.groups * cut.parts
        places = np.arange(first, first + cores).reshape(cut.groups, cut.parts)
        lanes, channels = _even(population.lanes, cut.groups), _even(population.channels, cut.parts)
        splits[name] = Split(lanes, channels, places)
        first += cores
    return splits


def place(plan: Plan, first: int, rates: Mapping[str, Rate], target: Target) -> Splits:
    """The same cores as `pack` takes, with equal shares of the work and short paths."""
    circuit, splits = plan.circuit, pack(plan, 0)
    for name, cut in plan.cuts.items():
        if cut.parts > 1 and (edges := _balanced(circuit, circuit[name], cut, rates, target)):
            splits[name] = replace(splits[name], channels=edges)
    traffic = _expected_traffic(circuit, splits, rates)
    starts = [first + ranks for ranks in _orders(circuit, splits)]
    places = min(starts, key=lambda places: _busiest_link_ns(traffic, places, target))
    improved = _shorten(traffic, places, target.chip)
    if _busiest_link_ns(traffic, improved, target) <= _busiest_link_ns(traffic, places, target):
        places = improved
    return {name: replace(split, places=places[split.places]) for name, split in splits.items()}


def _even(size: int, parts: int) -> tuple[int, ...]:
    return tuple(size * part // parts for part in range(parts + 1))


def _balanced(
    circuit: Circuit, population: Population, cut: Cut, rates: Mapping[str, Rate], target: Target
) -> tuple[int, ...] | None:
    """Channel edges that give each part the same work, if such parts fit their cores."""
    work_ns = np.zeros(population.channels)
    for connection in circuit.into(population.name):
        rate, present = rates[connection.source.name], connection.weight != 0
        chance = rate.chance.astype(np.float32)
        ops = present * chance if present.ndim == 1 else present @ chance
        op_ns = getattr(target.time, f"{connection.kind}_op_ns")
        work_ns += ops * op_ns * rate.duty * connection.copies / population.lanes
    work_ns = work_ns.clip(max(target.time.update_ns, 1e-9))
    middles = work_ns.cumsum() - work_ns / 2
    edges = np.searchsorted(middles, np.linspace(0, work_ns.sum(), cut.parts + 1))
    sizes = np.diff(edges)
    return tuple(edges.tolist()) if 0 < sizes.min() <= sizes.max() <= cut.widest else None


def _expected_traffic(circuit: Circuit, splits: Splits, rates: Mapping[str, Rate]) -> Traffic:
    parts = []
    for connection in circuit.connections:
        source = connection.source
        if source.name in splits:
            rate = rates[source.name]
            sent = np.broadcast_to(rate.chance * rate.duty, (source.lanes, source.channels))
            projection = Projection(connection, splits[connection.target.name])
            parts.append(projection.traffic(sent, splits[source.name]))
    return Traffic.join(parts)


def _orders(circuit: Circuit, splits: Splits) -> list[np.ndarray]:
    """Ranks for the cores: along the pipeline, within 1, 2, 4, … bundles of lanes.

    Lanes hardly talk to each other, so a chip best ends between two bundles.
    """
    lags, middles = [], []
    for name, split in splits.items():
        edges = np.array(split.lanes) / split.lanes[-1]
        middles.append(np.repeat((edges[:-1] + edges[1:]) / 2, split.places.shape[1]))
        lags.append(np.full(split.places.size, circuit[name].lag))
    lag, middle = np.concatenate(lags), np.concatenate(middles)
    most = max(len(split.places) for split in splits.values())
    bundles = [1 << power for power in range((most - 1).bit_length() + 1)]
    return [np.lexsort((lag, np.floor(middle * count))).argsort() for count in bundles]


def _busiest_link_ns(traffic: Traffic, places: np.ndarray, target: Target) -> float:
    loads = route(traffic, places, target.chip)
    along_x, along_y, between = (links.sum(axis=0).max(initial=0) for links in loads)
    return max(max(along_x, along_y) * target.time.mesh_link_ns, between * target.time.chip_link_ns)


def _shorten(traffic: Traffic, places: np.ndarray, chip: Chip) -> np.ndarray:
    """On each chip, swap the two cores whose swap saves the most hops, until none saves any."""
    places = places.copy()
    ends = np.concatenate([traffic.senders, traffic.receivers])
    partners = np.concatenate([traffic.receivers, traffic.senders])
    messages = np.tile(traffic.messages, 2) * (ends != partners)
    for number in np.unique(places // chip.cores):
        here = np.flatnonzero(places // chip.cores == number)
        flows, mine = np.zeros((len(here), len(places))), np.isin(ends, here)
        np.add.at(flows, (np.searchsorted(here, ends[mine]), partners[mine]), messages[mine])
        x, y = position(places, chip)
        hops = abs(x[:, None] - x[here]) + abs(y[:, None] - y[here])
        places[here] = places[here][_swap(flows @ hops, flows[:, here], hops[here])]
    return places


def _swap(cost: np.ndarray, flows: np.ndarray, hops: np.ndarray) -> np.ndarray:
    """Each core's slot. `cost` [cores, slots] is in hops, if that core alone moved there."""
    slots = np.arange(len(cost))
    negligible = 1e-4 * cost.trace()
    for _ in range(2 * len(slots)):
        moved = cost[:, slots] - cost[np.arange(len(slots)), slots, None]
        change = moved + moved.T + 2 * flows * hops[np.ix_(slots, slots)]
        one, other = np.unravel_index(change.argmin(), change.shape)
        if change[one, other] >= -negligible:
            break
        cost += np.outer(flows[:, one] - flows[:, other], hops[slots[other]] - hops[slots[one]])
        slots[[one, other]] = slots[[other, one]]
    return slots
