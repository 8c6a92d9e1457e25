"""Which neurons the chip has."""

from p2s.compiler import operations as op
from p2s.compiler.axes import Axes
from p2s.compiler.operands import per_channel
from p2s.program.arithmetic import DECAY_UNITY, STATE_SHIFT


def neuron_objection(neurons: op.Spiking, axes: Axes, biased: bool) -> str | None:
    """Why the chip cannot be these neurons, whose input has a constant part if it is `biased`."""
    if neurons.threshold <= 0:
        return "its threshold is not positive"
    if isinstance(neurons, op.FixedNeurons) and (reason := _fixed_objection(neurons, axes)):
        return reason
    if not (0 <= neurons.voltage_decay <= 1 and 0 <= neurons.current_decay <= 1):
        return "a decay is outside 0…1"
    if round(neurons.current_decay * DECAY_UNITY) < 1:
        return f"its current never decays, and the chip's loses at least 1/{DECAY_UNITY} a step"
    if axes.steps > 1 and neurons.soft_reset:
        return "resets by subtraction, and the chip's neurons reset to zero"
    if axes.steps > 1 and biased and neurons.current_decay < 1:
        return "a bias builds up in its current, and the chip's bias goes straight to the voltage"
    return None


def _fixed_objection(neurons: op.FixedNeurons, axes: Axes) -> str | None:
    """Where a leak is rounded, only SLAYER's own scale gives SLAYER's spikes."""
    if not neurons.uniform:
        return "each neuron has its own decay, and the chip has one for each layer"
    if per_channel(neurons.bias, axes) is None:
        return "its norm differs between rows"
    current_leaks = axes.steps > 1 and neurons.current_decay < 1
    leaks = current_leaks or (axes.steps > 1 and 0 < neurons.voltage_decay < 1)
    if (current_leaks and neurons.gain != 1) or (leaks and neurons.gain < 1):
        return "its WgtScaleBatchNorm rescales a leaky state, which the chip would round otherwise"
    if leaks and neurons.level % (1 << STATE_SHIFT) != 1:
        return (
            "SLAYER fires at this threshold and the chip only above it; "
            "set the neuron's threshold_eps to 0.5 / s_scale"
        )
    return None
