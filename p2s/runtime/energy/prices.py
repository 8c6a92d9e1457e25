"""The energy and the time that a target takes for a segment's events."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from p2s.hw_profiles.schema import Energy, Target, Time
from p2s.runtime.energy.events import Events


def dynamic_j(
    costs: Energy,
    *,
    ops: Mapping[str, Any],
    updates: Any,
    spikes: Any,
    messages: Any,
    hops_x: Any = 0,
    hops_y: Any = 0,
) -> dict[str, Any]:
    """Joules by cause, for counts or arrays of counts. `ops` is by the kind of synapse."""
    picojoules = {
        "synapses": sum(count * getattr(costs, f"{kind}_op_pj") for kind, count in ops.items()),
        "neurons": updates * costs.update_pj,
        "spikes": spikes * costs.spike_pj,
        "messages": messages * costs.message_pj + hops_x * costs.hop_x_pj + hops_y * costs.hop_y_pj,
    }
    return {cause: amount * costs.scale * 1e-12 for cause, amount in picojoules.items()}


def core_s(
    costs: Time,
    *,
    ops: Mapping[str, Any],
    updates: Any,
    messages_in: Any = 0,
    spikes: Any = 0,
    messages_out: Any = 0,
) -> dict[str, Any]:
    """Seconds in each of a core's two pipelines, which work side by side."""
    synapses = sum(count * getattr(costs, f"{kind}_op_ns") for kind, count in ops.items())
    neurons = updates * costs.update_ns + spikes * costs.spike_ns
    return {
        "synapses": (synapses + messages_in * costs.message_in_ns) * 1e-9,
        "neurons": (neurons + messages_out * costs.message_out_ns) * 1e-9,
    }


def barrier_s(costs: Time, chips: int) -> float:
    return (costs.barrier_ns if chips == 1 else costs.multichip_barrier_ns) * 1e-9


def core_energy_j(events: Events, target: Target) -> dict[str, np.ndarray]:
    """Each core's dynamic energy, by cause. Messages are charged where they arrive."""
    return dynamic_j(
        target.energy,
        ops={kind: ops.sum(axis=0) for kind, ops in events.ops.items()},
        updates=events.neurons * events.steps,
        spikes=events.spikes.sum(axis=0),
        messages=events.messages_in.sum(axis=0) + events.to_host,
        hops_x=events.hops_x,
        hops_y=events.hops_y,
    )


def input_energy_j(events: Events, target: Target) -> float:
    """For the neurons that hold the input on the chip. Its messages are their receivers' cost."""
    work = {"updates": events.input_updates, "spikes": events.input_spikes}
    return sum(dynamic_j(target.energy, ops={}, messages=0, **work).values())


class Timing:
    """Each step lasts as long as the busiest core, the busiest link or the barrier.

    Under back pressure, a core sends a spike only when the one before has been taken in, so
    receivers that it feeds in turn cannot work side by side.
    With `queueing`, the worst case, synapses start work only when the neurons have done theirs.
    """

    def __init__(self, events: Events, target: Target, chips: int, queueing: bool = False) -> None:
        time = target.time
        self._cores = core_s(
            time,
            ops=events.ops,
            updates=events.neurons,
            messages_in=events.messages_in,
            spikes=events.spikes,
            messages_out=events.messages_out,
        )
        taken_in = core_s(time, ops=events.caused_ops, updates=0, messages_in=events.spikes)
        waits = taken_in["synapses"] * (time.back_pressure or 0)
        self._by_core = {**self._cores, "back pressure": waits}
        self._layers = events.layers
        work = {
            **{cause: seconds.max(axis=1) for cause, seconds in self._by_core.items()},
            "mesh": events.mesh_load * time.mesh_link_ns * 1e-9,
            "chip links": events.chip_load * time.chip_link_ns * 1e-9,
        }
        extra_s = time.sync_ns * 1e-9 + queueing * np.minimum(work["synapses"], work["neurons"])
        self._bounds = {
            "barrier": np.full(events.steps, barrier_s(time, chips)),
            **{cause: seconds + extra_s for cause, seconds in work.items()},
        }
        self.step_s = np.max(list(self._bounds.values()), axis=0)

    @property
    def load(self) -> np.ndarray:
        """The share of the time for which each core is at work."""
        return np.maximum(*self._cores.values()).sum(axis=0) / self.step_s.sum()

    def blame(self) -> dict[tuple[str | None, str], float]:
        """Seconds by the layer, if any, and the cause that set each step's length."""
        causes = np.argmax(list(self._bounds.values()), axis=0)
        seconds: dict[tuple[str | None, str], float] = {}
        for number, cause in enumerate(self._bounds):
            step_s = self.step_s[causes == number]
            if cause in self._by_core:
                layers = self._layers[self._by_core[cause][causes == number].argmax(axis=1)]
                seconds |= {
                    (str(at), cause): step_s[layers == at].sum() for at in np.unique(layers)
                }
            elif step_s.size:
                seconds[None, cause] = step_s.sum()
        return seconds
