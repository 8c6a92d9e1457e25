"""Turning the operators placed on the chip into populations, still with real weights."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from itertools import count
from operator import add
from typing import Literal

import numpy as np

from p2s.compiler import operations as op
from p2s.compiler.axes import Axes
from p2s.compiler.drafts import ChipGraph, Delayed, Draft, Fired, Pooled, Sent, Summed
from p2s.compiler.float_graph import FloatGraph, Operator
from p2s.compiler.forms import Form
from p2s.compiler.observe import Observed
from p2s.compiler.operands import Operand, per_channel, reduction
from p2s.compiler.placement import RESENT, Placement


def lower(
    graph: FloatGraph,
    placement: Placement,
    seen: Mapping[str, Observed],
    norm_peaks: Mapping[str, float],
    graded_spikes: bool,
) -> ChipGraph:
    """`norm_peaks` is the magnitude that each norm's own statistics foretell, by module."""
    builder = _Builder(placement, seen, graded_spikes)
    for operator, operands in placement.chip.items():
        tensor = operator.outputs[0]
        axes, name = placement.axes[tensor], operator.module or operator.type.lower()
        form = builder.apply(operator, operands, name)
        form = replace(form, peak=max(form.peak, seen[tensor].peak, norm_peaks.get(name, 0)))
        leaves = placement.leaves_chip(graph, tensor)
        # Without graded spikes, each user of a sum has its own copy of the synapses.
        if leaves or (len(graph.consumers[tensor]) > 1 and graded_spikes):
            spikes = placement.is_spikes(tensor)
            form = builder.settled(form, axes, name, spikes, leaves)
        builder.forms[tensor] = form
        if leaves:
            builder.chip.results[tensor] = form, axes, placement.why_received(graph, tensor)
    return builder.chip


def _coincidence(needed: int) -> op.Neurons:
    """Memoryless neurons that fire where `needed` spikes arrive together."""
    return op.Neurons(needed, voltage_decay=1.0, current_decay=1.0, soft_reset=False)


class _Builder:
    def __init__(
        self, placement: Placement, seen: Mapping[str, Observed], graded_spikes: bool
    ) -> None:
        self.placement, self.seen, self.graded_spikes = placement, seen, graded_spikes
        self.chip = ChipGraph()
        self.forms: dict[str, Form] = {}
        self._sent: dict[tuple[object, ...], Form] = {}
        self._makers = {name: each for each in placement.operations for name in each.outputs}

    def apply(self, operator: Operator, operands: tuple[Operand, ...], name: str) -> Form:
        tensor = operator.outputs[0]
        axes, operation = self.placement.axes[tensor], self.placement.operations[operator]
        forms = [self._operand(operand, axes, name) for operand in operands]
        first = forms[0]
        match operation:
            case op.Affine(gain, offset):
                gains, offsets = per_channel(gain, axes), per_channel(offset, axes)
                assert gains is not None and offsets is not None
                return first.widened(axes.channels).affine(gains, offsets)
            case op.Linear(weight, bias):
                return self._mapped(first, operands[0], axes, weight, name).affine(1.0, bias)
            case op.Add(sign):
                return first.widened(axes.channels) + forms[1].widened(axes.channels).affine(sign)
            case op.Gate(needed):
                both = first.widened(axes.channels) + forms[1].widened(axes.channels)
                return self._fired(f"{name}.gate", axes, both, _coincidence(needed))
            case op.Concat():
                ends = np.cumsum([form.channels for form in forms])
                places = np.split(np.eye(axes.channels), ends[:-1], axis=1)
                return reduce(add, map(Form.mapped, forms, places))
            case op.Reduce():
                return self._reduced(operation, first, operands[0], axes, name)
            case op.FixedNeurons(gain=gain, bias=bias):
                drive = first.affine(gain, gain * bias)
                return self._add(Fired(self._unique(name), axes, drive, operation, tensor))
            case op.Neurons():
                return self._fired(name, axes, first, operation, tensor)
            case op.Delay(steps):
                return self._delayed(*self._spikes(first, axes, name), axes, steps)
        return first

    def settled(
        self, form: Form, axes: Axes, name: str, spikes: bool = False, leaves: bool = False
    ) -> Form:
        """The same value, read from one node. If it `leaves` the chip, that cannot be a delay."""
        if form.lone_node and not (
            leaves and isinstance(self.chip.drafts[form.lone_node], Delayed)
        ):
            return form
        if spikes:
            return self._fired(f"{name}.spikes", axes, form, _coincidence(1))
        node = self._add(Summed(self._unique(f"{name}.sum"), axes, form))
        return Form(node.terms, form.bias, form.peak)

    def _operand(self, operand: Operand, result: Axes, name: str) -> Form:
        if operand.direct:
            return self.forms[operand.tensor]
        # A send needs no reshape, and one tensor in several shapes should cross only once.
        tensor = operand.tensor
        while (maker := self._makers.get(tensor)) in self.placement.reasons:
            if not isinstance(self.placement.operations[maker], op.Reshape):
                break
            tensor = maker.inputs[0]
        axes = operand.axes
        key = (tensor, axes.time, axes.channel, axes.last, operand.repeat, result.steps)
        if key not in self._sent:
            sent = Sent(
                self._unique(f"{(maker and maker.module) or name}.sent"),
                result.with_channels(axes.channels),
                replace(operand, tensor=tensor),
                self.placement.bounds.get(tensor),
                self.seen[tensor].peak,
                self.placement.reasons.get(maker, RESENT) if maker else "it is the input",
            )
            self._sent[key] = replace(self._add(sent), peak=sent.peak)
        return self._sent[key]

    def _mapped(
        self, form: Form, operand: Operand, result: Axes, weight: np.ndarray, name: str
    ) -> Form:
        if form.fan_in > form.channels and self.graded_spikes:  # folding would add weights
            spikes = self.placement.is_spikes(operand.tensor)
            form = self.settled(form, result.with_channels(form.channels), name, spikes)
        return form.mapped(weight)

    def _reduced(
        self, operation: op.Reduce, form: Form, operand: Operand, result: Axes, name: str
    ) -> Form:
        found = reduction(operation, operand.axes, result)
        assert found is not None
        run, over_channels = found
        is_max = operation.mode == "max"
        if run > 1:
            source, late = self._spikes(form, operand.axes, name)
            mode: Literal["any", "count"] = "any" if is_max else "count"
            axes = result.with_channels(form.channels)
            pool = Pooled(self._unique(f"{source}.{mode}"), axes, source, run, mode)
            self._add(pool)
            form = replace(self._delayed(pool.name, late, axes), peak=1 if is_max else run)
        merged = run * (form.channels if over_channels else 1)
        if over_channels:
            form = replace(form.mapped(np.ones((1, form.channels))), peak=form.peak * form.channels)
            if is_max:
                form = self._fired(f"{name}.any", result, form, _coincidence(1))
        return form.affine(1 / merged) if operation.mode == "mean" else form

    def _spikes(self, form: Form, axes: Axes, name: str) -> tuple[str, np.ndarray]:
        """The node whose spikes are those of `form`, and how much later each channel has them."""
        source = form.lone_node
        if not source or np.any(form.terms[source] != 1) or form.bias.any():
            (source,) = self._fired(f"{name}.spikes", axes, form, _coincidence(1)).terms
        if isinstance(draft := self.chip.drafts[source], Delayed):
            return draft.source, draft.steps
        return source, np.zeros(form.channels, int)

    def _delayed(
        self, source: str, late: np.ndarray, axes: Axes, later: np.ndarray | int = 0
    ) -> Form:
        if not (steps := late + later).any():
            return Form.of(source, len(steps))
        return self._add(Delayed(self._unique(f"{source}.delayed"), axes, source, steps))

    def _fired(
        self, name: str, axes: Axes, form: Form, neurons: op.Neurons, tensor: str | None = None
    ) -> Form:
        # A gain on a shortcut, such as an LIF neuron's, can go into the threshold and stay exact.
        gains = {abs(each) for w in form.terms.values() if w.ndim == 1 for each in w.tolist()}
        if len(gains) == 1 and (gain := gains.pop()):
            form, neurons = form.divided(gain), replace(neurons, threshold=neurons.threshold / gain)
        return self._add(Fired(self._unique(name), axes, form, neurons, tensor))

    def _add(self, draft: Draft) -> Form:
        self.chip.drafts[draft.name] = draft
        return Form.of(draft.name, draft.axes.channels)

    def _unique(self, name: str) -> str:
        names = (f"{name}#{number}" if number > 1 else name for number in count(1))
        return next(each for each in names if each not in self.chip.drafts)
