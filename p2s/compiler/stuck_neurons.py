"""Neurons that never fire, or always do, whatever their input.

A layer's neurons share a range, and those with memory a scale, so the huge bias of one such neuron
would leave no bits for the others.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from p2s.compiler.drafts import Draft, Fired, Pooled, Sent, Summed
from p2s.compiler.forms import Form
from p2s.compiler.operations import Neurons

Extremes = np.ndarray
"""[2, channels], or [2, 1] for all alike: the least and the most that a value can be."""


def unwire_stuck_neurons(drafts: Mapping[str, Draft]) -> dict[str, Draft]:
    """The drafts, with a plain bias in place of each such neuron's input."""
    extremes: dict[str, Extremes] = {}
    unwired = dict(drafts)
    for name, draft in drafts.items():
        match draft:
            case Sent(bounds=bounds) if bounds:
                extremes[name] = np.array(bounds)[:, None]
            case Pooled(mode=mode, run=run):
                extremes[name] = np.array([[0], [run if mode == "count" else 1]])
            case Summed(form=form) if extremes.keys() >= form.terms.keys():
                extremes[name] = _of_terms(form, extremes)
            case Fired(form=form, neurons=neurons):
                extremes[name] = np.array([[0], [1]])
                if isinstance(neurons, Neurons) and extremes.keys() >= form.terms.keys():
                    drive = _of_terms(form, extremes) + form.bias
                    unwired[name] = replace(draft, form=_unwired(form, drive, neurons.threshold))
    return unwired


def _unwired(form: Form, drive: Extremes, threshold: float) -> Form:
    never, always = drive[1] <= 0, drive[0] >= threshold
    if not (stuck := never | always).any():
        return form
    enough = 2 ** np.ceil(np.log2(threshold))  # a power of two keeps a layer on its grid
    peak = min(form.peak, np.abs(drive[:, ~stuck]).max(initial=enough))
    return replace(form.affine(1.0 - stuck, enough * always), peak=peak)


def _of_terms(form: Form, extremes: Mapping[str, Extremes]) -> Extremes:
    total = np.zeros((2, form.channels))
    for source, weight in form.terms.items():
        ends = np.broadcast_to(extremes[source], (2, weight.shape[-1]))
        apply = np.multiply if weight.ndim == 1 else np.inner
        total += apply(ends, weight.clip(min=0)) + apply(ends[::-1], weight.clip(max=0))
    return total
