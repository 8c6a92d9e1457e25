"""The chip's rules for a circuit. Lava's simulator enforces none of them.

Each rule takes its limits from the target and yields what it finds. Whether a circuit fits the
cores is the mapper's question, and whether values stay within their widths the run time's.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from p2s.errors import TargetError
from p2s.program.arithmetic import DECAY_UNITY
from p2s.program.circuit.circuit import Circuit
from p2s.program.circuit.parts import Connection, Dynamics, Population

if TYPE_CHECKING:
    from p2s.hw_profiles.schema import Arithmetic, Target

Findings = Iterator[str]


@dataclass(frozen=True)
class Fault:
    where: str
    rule: str
    finding: str

    def __str__(self) -> str:
        return f"{self.where}: {self.finding}"


def find_faults(circuit: Circuit, target: "Target") -> list[Fault]:
    """Everything in `circuit` that `target` cannot run."""
    subjects: list[tuple[str, object, tuple[Callable[..., Findings], ...]]] = [
        (circuit.segment.name, circuit, CIRCUIT_RULES),
        *((part.name, part, POPULATION_RULES) for part in circuit.populations),
        *((part.name, part.dynamics, LIF_RULES) for part in circuit.populations if part.dynamics),
        *((part.name, part, CONNECTION_RULES) for part in circuit.connections),
    ]
    return [
        Fault(name, rule.__name__, finding)
        for name, subject, rules in subjects
        for rule in rules
        for finding in rule(subject, target.arithmetic)
    ]


def check_legal(circuit: Circuit, target: "Target") -> None:
    if faults := find_faults(circuit, target):
        shown = "; ".join(map(str, faults[:3]))
        more = f"; and {len(faults) - 3} more" if len(faults) > 3 else ""
        raise TargetError(
            f"{circuit.segment.name} cannot run on {target.name}: {shown}{more}; "
            "compile the model for a target that allows this"
        )


def _within(quantity: str, values: np.ndarray | int, low: int, high: int) -> Findings:
    least, most = np.min(values), np.max(values)
    if least < low or most > high:
        yield f"the {quantity} {most if most > high else least} is outside {low}…{high}"


def widths(circuit: Circuit, limits: "Arithmetic") -> Findings:
    assumed = circuit.segment.widths
    yield from _within("width of spike sums", assumed.spike_sum, 1, limits.spike_sum_bits)
    if any(population.graded for population in circuit.populations):
        yield from _within("width of graded sums", assumed.graded_sum, 1, limits.graded_sum_bits)
        yield from _within("width of messages", assumed.message, 1, limits.message_bits)


def wiring(circuit: Circuit, limits: "Arithmetic") -> Findings:
    """Synapses join the circuit's own neurons, and only the host and clocks need none."""
    for connection in circuit.connections:
        if not {connection.source, connection.target} <= set(circuit.populations):
            yield f"{connection.name} leaves the circuit"
    for population in circuit.populations:
        from_clock = {part.source.keeps_time for part in circuit.into(population.name)}
        if population.role in ("input", "clock"):
            if from_clock:
                yield f"synapses drive the {population.role} {population.name}"
        elif population.keeps_time not in from_clock:
            yield f"nothing drives {population.name}"
        elif population.process == "ProdNeuron" and True not in from_clock:
            yield f"{population.name} lacks its second factor"


def graded_spikes(population: Population, limits: "Arithmetic") -> Findings:
    if population.graded and not limits.graded_spikes:
        yield "it sends graded spikes, which the chip does not have"


def threshold(dynamics: Dynamics, limits: "Arithmetic") -> Findings:
    yield from _within("threshold", dynamics.threshold, 0, limits.threshold_max)


def bias(dynamics: Dynamics, limits: "Arithmetic") -> Findings:
    yield from _within("bias", dynamics.bias, limits.bias_min, limits.bias_max)
    yield from _within("bias exponent", dynamics.bias_exponent, 0, limits.bias_exponent_max)


def decay(dynamics: Dynamics, limits: "Arithmetic") -> Findings:
    """The chip adds one to the current's decay, so that current cannot be kept for ever."""
    yield from _within("current decay", dynamics.current_decay, 1, DECAY_UNITY)


def reset(dynamics: Dynamics, limits: "Arithmetic") -> Findings:
    interval = dynamics.reset_interval
    if interval and limits.power_of_two_reset and interval.bit_count() != 1:
        yield f"the reset interval {interval} is not a power of two"


def weight_grid(connection: Connection, limits: "Arithmetic") -> Findings:
    """Weights lie on the grid for mixed signs or, except in a `Conv`, all have one sign."""
    weight = connection.weight
    least, most = int(weight.min()), int(weight.max())
    one_sign = least * most >= 0 and connection.process != "Conv"
    if one_sign and max(most, -least) <= limits.weight_unsigned_max:
        return
    yield from _within("weight", weight, limits.weight_min, limits.weight_max)
    if (off_grid := weight[weight % limits.weight_step != 0]).size:
        yield f"the weight {off_grid[0]} is not a multiple of {limits.weight_step}"


def weight_exponent(connection: Connection, limits: "Arithmetic") -> Findings:
    low, high = limits.weight_exponent_min, limits.weight_exponent_max
    if connection.process == "Conv":
        low = high = 0
    yield from _within("weight exponent", connection.exponent, low, high)


def delay(connection: Connection, limits: "Arithmetic") -> Findings:
    longest = limits.delay_max if connection.process == "DelayDense" else 0
    yield from _within("delay", connection.delay, 0, longest)


def shape(connection: Connection, limits: "Arithmetic") -> Findings:
    source, target, weight = connection.source, connection.target, connection.weight
    lanes_fit = {
        "Sparse": source.lanes % target.lanes == 0 or source.lanes == 1,
        "Conv": source.lanes == target.lanes,
    }.get(connection.process, connection.copies == 1)
    if not lanes_fit or (weight.shape[0], weight.shape[-1]) != (target.channels, source.channels):
        yield (
            f"a {connection.process} with weights {weight.shape} cannot join "
            f"{source.lanes} × {source.channels} neurons to {target.lanes} × {target.channels}"
        )


CIRCUIT_RULES = (widths, wiring)
POPULATION_RULES = (graded_spikes,)
LIF_RULES = (threshold, bias, decay, reset)
CONNECTION_RULES = (weight_grid, weight_exponent, delay, shape)
