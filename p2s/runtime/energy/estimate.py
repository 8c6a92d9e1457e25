"""A program's cost for one cloud, as the mean over the clouds that it was shown."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from p2s.errors import ProgramError
from p2s.hw_profiles.schema import Target
from p2s.program.circuit import Activity, Circuit, lower
from p2s.program.core_map import CoreMap
from p2s.program.program import Program
from p2s.program.reference import Values
from p2s.runtime.energy.events import Events
from p2s.runtime.energy.host import HostCost
from p2s.runtime.energy.prices import Timing, core_energy_j, input_energy_j


@dataclass(frozen=True)
class Cost:
    """One cloud under one set of costs.

    The first four are for clouds that follow each other without a gap, with the input replayed on
    the chip for `input_j`. A single cloud also waits for `drain_s`, while the pipeline empties.
    """

    chip_time_s: float
    dynamic_j: float
    input_j: float
    static_j: float
    drain_s: float
    link_s: float
    reload_s: float
    host_s: float
    host_j: float
    waiting_j: float

    @property
    def chip_energy_j(self) -> float:
        return self.dynamic_j + self.input_j + self.static_j

    @property
    def system_energy_j(self) -> float:
        return self.chip_energy_j + self.waiting_j + self.host_j

    @property
    def latency_s(self) -> float:
        return self.chip_time_s + self.drain_s + self.link_s + self.reload_s + self.host_s


def _tally() -> defaultdict:
    return defaultdict(float)


@dataclass
class _Sums:
    """Totals over the clouds, at the costs of `target`."""

    target: Target
    chip_time_s: float = 0.0
    dynamic_j: float = 0.0
    input_j: float = 0.0
    drain_s: float = 0.0
    drain_j: float = 0.0
    link_s: defaultdict[str, float] = field(default_factory=_tally)


class Estimate:
    """`add` each cloud's values, then ask for the `cost` of a mean cloud.

    The tables hold sums at nominal costs, by segment, layer and then count or cause. Time that no
    core is to blame for has the layer None.
    """

    def __init__(self, program: Program) -> None:
        self.core_map = core_map_of(program)
        self.target = target = Target.model_validate(program.target)
        self.circuits = {s.segment.name: lower(s.segment, s.lanes) for s in program.chip_stages}
        self.clouds = 0
        self.counts: defaultdict[tuple[str, str | None, str], float] = _tally()
        self.joules: defaultdict[tuple[str, str | None, str], float] = _tally()
        self.seconds: defaultdict[tuple[str, str | None, str], float] = _tally()
        self.core_loads: defaultdict[str, np.ndarray] = _tally()
        targets = {"nominal": target, "low": target.at("low"), "high": target.at("high")}
        self._sums = {bound: _Sums(costs) for bound, costs in targets.items()}

    def add(self, values: Mapping[str, Values], *others: "Estimate") -> None:
        """Count one cloud, here and in the estimates for `others` maps of the same segments."""
        for name in self.circuits:
            activity = Activity(values[name])
            for estimate in (self, *others):
                circuit = estimate.circuits[name]
                splits = estimate.core_map.segments[name]
                events = Events(circuit, splits, activity.sent(circuit), estimate.target.chip)
                estimate._add_events(circuit, events)
        for estimate in (self, *others):
            estimate.clouds += 1

    def count(self, what: str) -> float:
        """A count for one cloud, such as "synaptic_ops"."""
        return sum(n for (_, _, name), n in self.counts.items() if name == what) / self.clouds

    def cost(self, host: HostCost, bound: str = "nominal", link: str | None = None) -> Cost:
        """The chips draw their static power all the time, and the host draws its own at work.

        At the high bound, the host also polls the link at full power.
        """
        sums, clouds = self._sums[bound], self.clouds
        board, static_w = sums.target.board, sums.target.energy.static_w * self.core_map.chips
        link_s = sums.link_s[link or self.target.link] / clouds
        reload_s = self.core_map.reloaded_cores * board.load_s_per_core
        host_w = board.host_power_w if host.watts is None else host.watts
        waiting_s = sums.drain_s / clouds + link_s + reload_s + host.seconds
        return Cost(
            chip_time_s=sums.chip_time_s / clouds,
            dynamic_j=sums.dynamic_j / clouds,
            input_j=sums.input_j / clouds,
            static_j=static_w * sums.chip_time_s / clouds,
            drain_s=sums.drain_s / clouds,
            link_s=link_s,
            reload_s=reload_s,
            host_s=host.seconds,
            host_j=host_w * (host.seconds + reload_s + link_s * (bound == "high")),
            waiting_j=static_w * waiting_s + sums.drain_j / clouds,
        )

    def _add_events(self, circuit: Circuit, events: Events) -> None:
        drain = circuit.latency / events.steps  # taken to be as slow as the other steps
        for bound, sums in self._sums.items():
            joules = core_energy_j(events, sums.target)
            timing = Timing(events, sums.target, self.core_map.chips, queueing=bound == "high")
            sums.chip_time_s += timing.step_s.sum()
            sums.dynamic_j += sum(amounts.sum() for amounts in joules.values())
            sums.input_j += input_energy_j(events, sums.target)
            sums.drain_s += timing.step_s.sum() * drain
            sums.drain_j += joules["neurons"].sum() * drain
            for name, link in sums.target.links.items():
                step_s = link.step_s(circuit.inputs + circuit.outputs)
                sums.link_s[name] += (events.steps + circuit.latency) * step_s
            if bound == "nominal":
                self._itemise(circuit.segment.name, events, joules, timing)

    def _itemise(
        self, segment: str, events: Events, joules: dict[str, np.ndarray], timing: Timing
    ) -> None:
        ops = {f"{kind}_ops": count.sum(axis=0) for kind, count in events.ops.items()}
        counts = {
            **ops,
            "synaptic_ops": sum(ops.values(), np.zeros(len(events.places))),
            "neuron_updates": events.neurons * events.steps,
            "spikes": events.spikes.sum(axis=0),
            "messages": events.messages_in.sum(axis=0) + events.to_host,
            "hops": events.hops_x + events.hops_y,
        }
        for layer in dict.fromkeys(events.layers.tolist()):
            for table, by_core in ((self.counts, counts), (self.joules, joules)):
                for name, amounts in by_core.items():
                    table[segment, layer, name] += amounts[events.layers == layer].sum()
        self.counts[segment, None, "synaptic_ops_with_zeros"] += events.ops_with_zeros
        self.counts[segment, None, "steps"] += events.steps
        for (slowest, cause), seconds in timing.blame().items():
            self.seconds[segment, slowest, cause] += seconds
        self.core_loads[segment] += timing.load


def core_map_of(program: Program) -> CoreMap:
    if program.core_map is None:
        raise ProgramError(f"{program.name} has no core map; compile it again")
    return program.core_map
