"""Choosing how many integer steps stand for 1.0 in each channel of each node.

Nodes that hand a value on unchanged, as a membrane shortcut does, form a group with one scale, so
that the shortcut's weights are exactly 1.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

import networkx as nx
import numpy as np

from p2s.compiler.drafts import Draft, Fired, Sent, Summed
from p2s.compiler.encoding import HEADROOM, exact_synapse, is_memoryless, reach
from p2s.compiler.operations import FixedNeurons
from p2s.hw_profiles.schema import Arithmetic
from p2s.program.arithmetic import INPUT_LIMIT, signed_limit

_INPUT_LEVELS = 512
"""A real input's peak maps to at most this. Finer steps would force coarser weights."""

_SCALE_BITS = 16


def choose_scales(drafts: Mapping[str, Draft], limits: Arithmetic) -> dict[str, np.ndarray]:
    chooser = _Chooser(drafts, limits)
    for group in chooser.groups():
        scale = chooser.group_scale(group)
        chooser.scales |= {each.name: np.broadcast_to(scale, each.axes.channels) for each in group}
    return chooser.scales


class _Chooser:
    """`whole` names the nodes whose output is an integer as it stands: spikes, or a tally."""

    def __init__(self, drafts: Mapping[str, Draft], limits: Arithmetic) -> None:
        self.drafts, self.limits = drafts, limits
        self.scales: dict[str, np.ndarray] = {}
        self.whole: set[str] = set()
        for name, draft in drafts.items():
            if self._is_whole(draft):
                self.whole.add(name)

    def groups(self) -> Iterator[list[Draft]]:
        shortcuts = nx.Graph()
        shortcuts.add_nodes_from(self.drafts)
        shortcuts.add_edges_from(
            (source, name)
            for name, draft in self.drafts.items()
            for source, weight in _terms(draft).items()
            if source not in self.whole and _is_shortcut(weight)
        )
        for names in nx.connected_components(shortcuts):
            yield [draft for name, draft in self.drafts.items() if name in names]

    def group_scale(self, group: list[Draft]) -> np.ndarray | float:
        first = group[0]
        if len(group) == 1 and not isinstance(first, Fired):
            if first.name in self.whole:
                return 1.0
            if isinstance(first, Sent):
                return _power_of_two_below(_INPUT_LEVELS / max(first.peak, 2**-_SCALE_BITS))

        neurons = [draft for draft in group if isinstance(draft, Fired)]
        trained = {each.neurons.grid for each in neurons if isinstance(each.neurons, FixedNeurons)}
        if pinned := self._exact_scale(group, sorted(trained)):
            return pinned

        room = largest = np.full(first.axes.channels, 2.0**_SCALE_BITS)
        for draft in group:
            room = np.minimum(room, self._room(draft))
            largest = np.minimum(largest, np.minimum(room, self._weight_fit(draft)))
        for draft in group:
            largest = self._filling_mantissas(largest, draft)
        powers = 2.0 ** np.arange(_SCALE_BITS + 1)
        if exact := self._exact_scale(group, powers[powers <= room.min()]):
            fine = any(map(_has_fractions, group))
            return max(exact, _power_of_two_below(largest.min())) if fine else exact
        # A population has one threshold. Without memory, each neuron's bias can stand in for it.
        return largest if all(map(is_memoryless, neurons)) else float(largest.min())

    def _is_whole(self, draft: Draft) -> bool:
        if isinstance(draft, Sent):
            return draft.bounds is not None
        return not isinstance(draft, Summed) or all(
            source in self.whole and exact_synapse(weight, self.limits)
            for source, weight in draft.form.terms.items()
        )

    def _room(self, draft: Draft) -> np.ndarray | float:
        """The largest scale at which the node's values, bias and threshold fit their registers."""
        limits = self.limits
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

    def _weight_fit(self, draft: Draft) -> np.ndarray:
        """The largest scale at which weights on spikes need no exponent, and no sum overflows."""
        limits, fit = self.limits, np.full(draft.axes.channels, np.inf)
        sum_limit = signed_limit(limits.spike_sum_bits)
        for weight in (each for source, each in _terms(draft).items() if source in self.whole):
            rows = weight.reshape(len(weight), -1)
            worst = np.maximum(rows.clip(min=0).sum(axis=1), -rows.clip(max=0).sum(axis=1))
            rounding = min(rows.shape[1] * limits.weight_step // 2, sum_limit // 8)
            fit = np.minimum(fit, _ratio(limits.weight_max, np.abs(rows).max(axis=1)))
            fit = np.minimum(fit, _ratio(sum_limit - rounding, worst))
        return fit

    def _filling_mantissas(self, scale: np.ndarray, draft: Draft) -> np.ndarray:
        """`scale`, lowered until weights on real values use all their bits under one exponent."""
        limits = self.limits
        for source, weight in _terms(draft).items():
            if weight.ndim == 2 and source in self.scales and source not in self.whole:
                full = _ratio(limits.weight_max, np.abs(weight / self.scales[source]).max(axis=1))
                typical = np.floor(np.median(np.log2(scale / full)))
                scale = np.minimum(scale, full * 2 ** max(typical, limits.weight_exponent_min))
        return scale

    def _exact_scale(self, group: list[Draft], scales: Iterable[float]) -> float | None:
        """The first of `scales` at which nothing is rounded, as after training on a grid."""
        names = {draft.name for draft in group}
        weights = []
        for source, weight in chain.from_iterable(_terms(draft).items() for draft in group):
            if source in self.whole:
                weights.append(weight)
            elif source in self.scales:
                weights.append(weight / self.scales[source])
            elif source not in names or np.any(weight % 1):
                return None
        biases = [e.form.bias for e in group if isinstance(e, Fired) and not is_memoryless(e)]
        for scale in scales:
            if not any(np.any(bias * scale % 1) for bias in biases) and all(
                exact_synapse(weight * scale, self.limits) for weight in weights
            ):
                return float(scale)
        return None


def _terms(draft: Draft) -> dict[str, np.ndarray]:
    return draft.form.terms if isinstance(draft, Summed | Fired) else {}


def _is_shortcut(weight: np.ndarray) -> bool:
    return weight.ndim == 1 and bool(np.isin(weight, (-1, 0, 1)).all())


def _has_fractions(draft: Draft) -> bool:
    """Real input and leaks make fractions of a step, which want all the resolution there is."""
    if isinstance(draft, Fired) and not is_memoryless(draft):
        return draft.neurons.voltage_decay > 0 or draft.neurons.current_decay < 1
    return isinstance(draft, Sent)


def _ratio(limit: float, magnitude: np.ndarray | float) -> np.ndarray:
    return limit / np.maximum(np.abs(magnitude), 1e-30)


def _power_of_two_below(value: float) -> float:
    return float(2 ** np.floor(np.log2(value)))
