"""How busy a circuit's populations will be, foretold from the values of its logical nodes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from p2s.program.circuit import Circuit

Values = Mapping[str, np.ndarray]

SAMPLED_ROWS = 512


class Rate(NamedTuple):
    """A population works on a share `duty` of all steps. Then each channel sends with a `chance`.

    `spread` is the standard deviation of one lane's messages in a step, over their mean.
    """

    chance: np.ndarray
    spread: float
    duty: float = 1.0


def node_rates(traces: Iterable[Mapping[str, Values]]) -> dict[str, dict[str, Rate]]:
    """By segment and node, from their values on some clouds. Only a few rows of each are kept."""
    kept: dict[tuple[str, str], list[np.ndarray]] = defaultdict(list)
    for trace in traces:
        for segment, values in trace.items():
            for node, value in values.items():
                kept[segment, node].append(_some_rows(value) != 0)
    rates: dict[str, dict[str, Rate]] = defaultdict(dict)
    for (segment, node), rows in kept.items():
        if (sent := np.concatenate(rows)).size:
            by_row = sent.sum(axis=1)
            rates[segment][node] = Rate(sent.mean(axis=0), by_row.std() / max(by_row.mean(), 1))
    return rates


def population_rates(circuit: Circuit, nodes: Mapping[str, Rate]) -> dict[str, Rate]:
    """By population. One about which nothing is known is taken to send all the time."""
    rates: dict[str, Rate] = {}
    for population in circuit.populations:
        rate = Rate(np.ones(population.channels), 0.0)
        if population.role not in ("clock", "latch", "partial"):
            rate = nodes.get(population.layer, rate)
        duty = 1 / population.stride
        if population.role == "input":  # neurons go on firing on padding steps, but the host rests
            duty *= circuit.segment.steps / circuit.interval
        elif population.role in ("relay", "mask", "carry"):
            source = circuit.into(population.name)[0].source
            duty = rates[source.name].duty if source.name in rates else duty
        rates[population.name] = rate._replace(duty=duty)
    return rates


def _some_rows(value: np.ndarray) -> np.ndarray:
    rows = value.shape[1]
    if rows > SAMPLED_ROWS:  # at random, as a stride could fall in with a pool's runs
        value = value[:, np.random.default_rng(0).choice(rows, SAMPLED_ROWS, replace=False)]
    return value.reshape(-1, value.shape[2])
