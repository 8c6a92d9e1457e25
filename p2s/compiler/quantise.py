"""From real weights to the chip's integers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from p2s.compiler.drafts import Delayed, Draft, Fired, Pooled, Sent, Summed
from p2s.compiler.encoding import exact_synapse, is_memoryless, reach, rounded_synapse
from p2s.compiler.scales import choose_scales
from p2s.compiler.stuck_neurons import unwire_stuck_neurons
from p2s.errors import CompileError
from p2s.hw_profiles.schema import Arithmetic
from p2s.program.arithmetic import DECAY_UNITY, signed_limit
from p2s.program.graph import Fire, Input, Node, Pool, Sum, Synapse, is_graded

_INPUT_HEADROOM = 64
"""No norm foretells an input's range, and room for it costs only bits of the message."""


@dataclass(frozen=True)
class Quantised:
    """The integer nodes, and for each the integer that stands for an output of 1.0, by channel."""

    nodes: dict[str, Node]
    scales: dict[str, np.ndarray]
    delays: dict[str, Delayed]


def quantise(drafts: Mapping[str, Draft], limits: Arithmetic) -> Quantised:
    drafts = unwire_stuck_neurons(drafts)
    input_scales = choose_scales(drafts, limits)
    done = Quantised({}, {}, {})
    for name, draft in drafts.items():
        scale = input_scales[name]
        done.scales[name] = np.ones_like(scale) if isinstance(draft, Fired) else scale
        match draft:
            case Sent():
                done.nodes[name] = _input(draft, scale, limits)
            case Pooled():
                done.nodes[name] = Pool(name, len(scale), draft.source, draft.run, draft.mode)
            case Delayed():
                done.delays[name] = draft
            case Summed():
                done.nodes[name] = Sum(name, len(scale), _synapses(draft, scale, done, limits))
            case Fired():
                done.nodes[name] = _fire(draft, scale, _synapses(draft, scale, done, limits))
    return done


def _input(draft: Sent, scale: np.ndarray, limits: Arithmetic) -> Input:
    channels = len(scale)
    if draft.bounds is None:
        expected = max(draft.peak, 1.0) * scale.max()
        limit = min(math.ceil(_INPUT_HEADROOM * expected), signed_limit(limits.message_bits))
        return Input(draft.name, channels, True, -limit, limit)
    low, high = min(draft.bounds[0], 0), max(draft.bounds[1], 1)
    return Input(draft.name, channels, (low, high) != (0, 1), low, high)


def _synapses(
    draft: Summed | Fired, scale: np.ndarray, done: Quantised, limits: Arithmetic
) -> tuple[Synapse, ...]:
    # A negative exponent makes the accumulator hold more than the sum that it passes on.
    overflow = (reach(draft.form) * scale).max() / signed_limit(limits.graded_sum_bits)
    finest = max(limits.weight_exponent_min, math.ceil(math.log2(max(overflow, 1e-30))))
    synapses = []
    for source, real in draft.form.terms.items():
        delay = None
        if late := done.delays.get(source):
            source, delay = late.source, late.steps if real.ndim == 1 else late.steps[None]
        if real.ndim == 1:
            weight = real * (scale / done.scales[source])
        else:
            weight = real * scale[:, None] / done.scales[source]
        lowest = finest if is_graded(done.nodes[source]) else 0
        mantissas, exponent = exact_synapse(weight, limits) or rounded_synapse(
            weight, limits, lowest
        )
        if exponent > limits.weight_exponent_max:
            raise CompileError(
                f"{draft.name}: the weights from {source} need the exponent {exponent}, and the "
                f"limit is {limits.weight_exponent_max}; put a batch norm between the two"
            )
        synapses.append(Synapse(source, mantissas, exponent, delay))
    return tuple(synapses)


def _fire(draft: Fired, scale: np.ndarray, synapses: tuple[Synapse, ...]) -> Fire:
    """The model fires at `v ≥ θ` and the chip at `v > θ`, hence the steps of one below."""
    neurons, bias = draft.neurons, draft.form.bias
    if is_memoryless(draft):
        excess = np.floor((bias - neurons.threshold) * scale) + 1
        return Fire(
            draft.name, len(scale), synapses, 0, excess.astype(np.int16), voltage_decay=DECAY_UNITY
        )
    threshold = math.ceil(neurons.threshold * scale[0]) - 1
    return Fire(
        draft.name,
        len(scale),
        synapses,
        threshold=threshold,
        bias=_rounded_bias(draft, scale, threshold),
        current_decay=round(neurons.current_decay * DECAY_UNITY),
        voltage_decay=round(neurons.voltage_decay * DECAY_UNITY),
    )


def _rounded_bias(draft: Fired, scale: np.ndarray, threshold: int) -> np.ndarray:
    """The nearest integer, unless only the other neighbour fires on time when there is no input.

    Sparse layers have many silent rows, and a bias on the wrong side would be wrong in them all.
    """
    neurons, bias = draft.neurons, draft.form.bias
    build_up = np.cumsum((1 - neurons.voltage_decay) ** np.arange(draft.axes.steps))[:, None]
    wanted = np.sum(bias * build_up < neurons.threshold, axis=0)
    nearest = np.rint(bias * scale)
    other = nearest + np.sign(bias * scale - nearest)
    on_time = [np.sum(each * build_up <= threshold, axis=0) == wanted for each in (nearest, other)]
    return np.where(on_time[1] & ~on_time[0], other, nearest).astype(np.int16)
