"""Choosing how many integer steps stand for 1.0 in each channel of each node.

Nodes that hand a value on unchanged, as a membrane shortcut does, form a group with one scale, so
that the shortcut's weights are exactly 1.
"""

from collections.abc import Iterable, Iterator, Mapping

import networkx as nx
import numpy as np

from p2s.compiler.encoding import HEADROOM, exact_synapse, is_memoryless, reach
from p2s.compiler.lowering import Draft, Fired, Sent, Summed
from p2s.compiler.operations import FixedNeurons
from p2s.hw_profiles.schema import Arithmetic
from p2s.program.arithmetic import INPUT_LIMIT, signed_limit

_INPUT_LEVELS = 512
"""A real input's peak maps to at most this. Finer steps would force coarser weights."""

_SCALE_BITS = 16


def choose_scales(drafts: Mapping[str, Draft], limits: Arithmetic) -> dict[str, np.ndarray]:
    scales: dict[str, np.ndarray] = {}
    for group in _groups(drafts):
        scale = _group_scale(group, drafts, scales, limits)
        scales |= {each.name: np.broadcast_to(scale, each.axes.channels) for each in group}
    return scales


def _is_whole(draft: Draft, drafts: Mapping[str, Draft]) -> bool:
    """Whether the node's output is a small integer as it stands: spikes, or a tally of them."""
    if isinstance(draft, Summed):
        return all(
            np.isin(weight, (-1, 0, 1)).all() and _is_whole(drafts[source], drafts)
            for source, weight in draft.form.terms.items()
        )
    return not isinstance(draft, Sent) or draft.bounds is not None


def _groups(drafts: Mapping[str, Draft]) -> Iterator[list[Draft]]:
    shortcuts = nx.Graph()
    shortcuts.add_nodes_from(drafts)
    for draft in drafts.values():
        if isinstance(draft, Summed | Fired):
            for source, weight in draft.form.terms.items():
                unchanged = weight.ndim == 1 and np.all(np.abs(weight) == 1)
                if unchanged and not _is_whole(drafts[source], drafts):
                    shortcuts.add_edge(source, draft.name)
    for names in nx.connected_components(shortcuts):
        yield [drafts[name] for name in names]


def _group_scale(
    group: list[Draft],
    drafts: Mapping[str, Draft],
    scales: Mapping[str, np.ndarray],
    limits: Arithmetic,
) -> np.ndarray | float:
    first = group[0]
    if len(group) == 1 and not isinstance(first, Fired):
        if _is_whole(first, drafts):
            return 1.0
        if isinstance(first, Sent):
            return _power_of_two_below(_INPUT_LEVELS / max(first.peak, 2**-_SCALE_BITS))

    neurons = [draft for draft in group if isinstance(draft, Fired)]
    trained = {each.neurons.grid for each in neurons if isinstance(each.neurons, FixedNeurons)}
    if pinned := _exact_scale(group, drafts, limits, sorted(trained)):
        return pinned

    room = np.full(first.axes.channels, 2.0**_SCALE_BITS)
    fit = room.copy()
    for draft in group:
        room = np.minimum(room, _room(draft, drafts, limits))
        fit = np.minimum(fit, _weight_fit(draft, drafts, limits))
    largest = np.minimum(room, fit)
    for draft in group:
        largest = _filling_mantissas(largest, draft, drafts, scales, limits)
    stateful = [draft for draft in neurons if not is_memoryless(draft)]
    powers = 2.0 ** np.arange(_SCALE_BITS + 1)
    if exact := _exact_scale(group, drafts, limits, powers[powers <= room.min()]):
        # A leak makes fractions of a step, which want all the resolution there is.
        leaky = any(
            each.neurons.voltage_decay or each.neurons.current_decay < 1 for each in stateful
        )
        return max(exact, _power_of_two_below(largest.min())) if leaky else exact
    # A population has one threshold. Without memory, each neuron's bias can stand in for it.
    return float(largest.min()) if stateful else largest


def _room(draft: Draft, drafts: Mapping[str, Draft], limits: Arithmetic) -> np.ndarray | float:
    """The largest scale at which the node's values, bias and threshold fit their registers."""
    message_limit = signed_limit(min(limits.message_bits, limits.graded_sum_bits))
    if isinstance(draft, Sent):
        return _ratio(message_limit, HEADROOM * draft.peak)
    assert isinstance(draft, Summed | Fired)
    if isinstance(draft, Summed):
        return _ratio(message_limit, reach(draft.form))
    neurons, bias = draft.neurons, draft.form.bias
    build_up = min(draft.axes.steps, _ratio(1, neurons.current_decay))
    room = _ratio(INPUT_LIMIT, reach(draft.form) * build_up)
    if is_memoryless(draft):
        return np.minimum(room, _ratio(limits.bias_max - 1, bias - neurons.threshold))
    room = np.minimum(room, limits.threshold_max / neurons.threshold)
    return np.minimum(room, _ratio(limits.bias_max, bias))


def _weight_fit(draft: Draft, drafts: Mapping[str, Draft], limits: Arithmetic) -> np.ndarray:
    """The largest scale at which weights on spikes need no exponent, and no sum can overflow."""
    fit = np.full(draft.axes.channels, np.inf)
    for weight in _weights_on_spikes(draft, drafts):
        rows = weight.reshape(len(weight), -1)
        worst = np.maximum(rows.clip(min=0).sum(axis=1), -rows.clip(max=0).sum(axis=1))
        sum_limit = signed_limit(limits.spike_sum_bits)
        rounding = min(rows.shape[1] * limits.weight_step // 2, sum_limit // 8)
        fit = np.minimum(fit, _ratio(limits.weight_max, np.abs(rows).max(axis=1)))
        fit = np.minimum(fit, _ratio(sum_limit - rounding, worst))
    return fit


def _filling_mantissas(
    scale: np.ndarray,
    draft: Draft,
    drafts: Mapping[str, Draft],
    scales: Mapping[str, np.ndarray],
    limits: Arithmetic,
) -> np.ndarray:
    """`scale`, lowered until weights on real values use all their bits under one exponent."""
    terms = draft.form.terms if isinstance(draft, Summed | Fired) else {}
    for source, weight in terms.items():
        if weight.ndim == 2 and source in scales and not _is_whole(drafts[source], drafts):
            full = _ratio(limits.weight_max, np.abs(weight / scales[source]).max(axis=1))
            exponent = max(np.floor(np.median(np.log2(scale / full))), limits.weight_exponent_min)
            scale = np.minimum(scale, full * 2**exponent)
    return scale


def _exact_scale(
    group: list[Draft], drafts: Mapping[str, Draft], limits: Arithmetic, scales: Iterable[float]
) -> float | None:
    """The first of `scales` at which nothing is rounded, as after training on a grid."""
    names = {draft.name for draft in group}
    numbers = []
    for draft in group:
        if not isinstance(draft, Summed | Fired):
            return None
        if not all(each in names or _is_whole(drafts[each], drafts) for each in draft.form.terms):
            return None
        if isinstance(draft, Fired) and not is_memoryless(draft):
            numbers.append(draft.form.bias)
    weights = [weight for draft in group for weight in _weights_on_spikes(draft, drafts)]
    for scale in scales:
        if not any(np.any(each * scale % 1) for each in numbers) and all(
            exact_synapse(weight * scale, limits) for weight in weights
        ):
            return float(scale)
    return None


def _weights_on_spikes(draft: Draft, drafts: Mapping[str, Draft]) -> list[np.ndarray]:
    if not isinstance(draft, Summed | Fired):
        return []
    return [weight for name, weight in draft.form.terms.items() if _is_whole(drafts[name], drafts)]


def _ratio(limit: float, magnitude: np.ndarray | float) -> np.ndarray:
    return limit / np.maximum(np.abs(magnitude), 1e-30)


def _power_of_two_below(value: float) -> float:
    return float(2 ** np.floor(np.log2(value)))
