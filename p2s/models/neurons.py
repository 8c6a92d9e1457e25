"""Spiking neurons. They take [T, ...], start each call at rest, and reset to zero."""

import torch
from torch import Tensor, nn

from p2s.errors import ModelError
from p2s.models import fused
from p2s.models.fused.membrane import Membrane
from p2s.models.norm import norm_fuses
from p2s.models.opaque import exporting, opaque
from p2s.models.surrogates import SURROGATES, SurrogateName
from p2s.program import host_neurons


@opaque("fire")
def fire(
    current: Tensor, threshold: float, voltage_decay: float, current_decay: float, soft_reset: bool
) -> Tensor:
    """A whole window of neuron dynamics as one operator: the form in which the compiler sees it."""
    spikes = host_neurons.fire(
        current.numpy(force=True),
        threshold=threshold,
        voltage_decay=voltage_decay,
        current_decay=current_decay,
        soft_reset=soft_reset,
    )
    return torch.from_numpy(spikes).to(current.device)


@fire.register_fake
def _(current: Tensor, *settings: float) -> Tensor:
    return current.new_empty(current.shape)


class LIF(nn.Module):
    """`v ← (1 − decay)·v + gain·input`, with a spike wherever `v ≥ threshold`.

    `spread` widens the surrogate and keeps its area. With "slayer" the gradient passes through a
    reset as it does in SLAYER; with the others a reset stops it, as SpikingJelly's `detach_reset`.
    """

    def __init__(
        self,
        threshold: float = 1.0,
        surrogate: SurrogateName = "slayer",
        decay: float = 0.5,
        gain: float = 0.5,
        spread: float = 1.0,
    ) -> None:
        super().__init__()
        if surrogate not in SURROGATES:
            raise ModelError(f"the surrogate is {surrogate!r}; use one of {', '.join(SURROGATES)}")
        self.threshold, self.surrogate, self.decay, self.gain = threshold, surrogate, decay, gain
        self.spread = spread

    def extra_repr(self) -> str:
        return f"threshold={self.threshold}, surrogate={self.surrogate}, decay={self.decay}"

    def forward(self, current: Tensor, norm: nn.BatchNorm1d | None = None) -> Tensor:
        """Spikes for `current`, or for `norm(current)`: in training the two run as one kernel."""
        if norm is not None and not norm_fuses(current, norm):
            current, norm = norm(current), None
        if fused.takes(current, norm):
            return Membrane().fire(current, norm, self.dynamics)[0]
        if self.gain != 1:
            current = current * self.gain
        if exporting():
            return fire(current, self.threshold, self.decay, 1.0, False)
        return self._step_by_step(current)

    @property
    def dynamics(self) -> fused.Dynamics:
        numbers = (self.threshold, 1 - self.decay, self.gain, self.spread)
        threshold, keep, gain, spread = map(float, numbers)
        return fused.Dynamics(threshold, keep, gain, spread, list(SURROGATES).index(self.surrogate))

    def _step_by_step(self, current: Tensor) -> Tensor:
        """The definition, which the fused kernels are tested against."""
        spikes: list[Tensor] = []
        voltage = current[0]
        for now in current:
            voltage = self._after(voltage, spikes[-1].detach()) + now if spikes else now
            fired = (voltage >= self.threshold).to(voltage.dtype)
            if voltage.requires_grad:
                excess = (voltage.detach() - self.threshold) / self.spread
                slope = SURROGATES[self.surrogate](excess) / self.spread
                fired = fired + (slope * (voltage - voltage.detach())).to(fired.dtype)
            spikes.append(fired)
        return torch.stack(spikes) if len(spikes) > 1 else spikes[0][None]

    def _after(self, voltage: Tensor, fired: Tensor) -> Tensor:
        """What reset and leak leave of `voltage` for the next step."""
        lost = voltage.detach() if self.surrogate == "slayer" else voltage
        return (voltage - lost * fired) * (1 - self.decay)


class IF(LIF):
    """Integrate and fire: no leak."""

    def __init__(
        self, threshold: float = 1.0, surrogate: SurrogateName = "slayer", spread: float = 1.0
    ) -> None:
        super().__init__(threshold, surrogate, decay=0.0, gain=1.0, spread=spread)
