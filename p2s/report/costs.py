"""The part of a report's record that says what a cloud costs."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from p2s.report.report import Record
from p2s.report.words import bottleneck
from p2s.runtime.energy.estimate import Estimate
from p2s.runtime.energy.host import HostCost

if TYPE_CHECKING:
    from p2s.runtime.lava.readings import Readings

COUNTS = ("synaptic_ops", "synaptic_ops_with_zeros", "neuron_updates", "spikes", "messages", "hops")
RANGED = {
    "chip_energy_j": "chip_energy_range_j",
    "system_energy_j": "system_energy_range_j",
    "latency_s": "latency_range_s",
}


def add_estimate(figures: Record, estimate: Estimate, host: HostCost) -> None:
    def mean(table: Mapping[Any, float], key: Callable[..., Any]) -> dict[Any, float]:
        """Regroup a table by segment, layer and cause."""
        groups: dict[Any, float] = defaultdict(float)
        for where, amount in table.items():
            groups[key(*where)] += float(amount) / estimate.clouds
        return dict(groups)

    cost, *ends = (estimate.cost(host, bound) for bound in ("nominal", "low", "high"))
    target = estimate.target
    figures["measured"] = False
    for key, range_key in RANGED.items():
        figures[key] = float(getattr(cost, key))
        figures[range_key] = [float(getattr(end, key)) for end in ends]
    figures |= {what: round(estimate.count(what)) for what in COUNTS}
    figures |= {
        "chip_time_s": cost.chip_s,
        "link": target.link,
        "host_power_w": host.watts or target.board.host_power_w,
        "host_power_source": "RAPL" if host.watts else "assumed",
        "chip_energy_by_cause_j": {
            **mean(estimate.joules, lambda segment, layer, cause: cause),
            "static power": cost.static_j,
        },
        "chip_time_by_cause_s": mean(estimate.seconds, lambda segment, layer, cause: cause),
        "system_energy_by_cause_j": {
            "chip": cost.chip_energy_j,
            "chip, waiting": cost.waiting_j,
            "host": cost.host_j,
        },
        "latency_by_cause_s": {
            "chip": cost.chip_s + cost.drain_s,
            "host link": cost.link_s,
            "reloads": cost.reload_s,
            "host": cost.host_s,
        },
    }
    by_link = {link: estimate.cost(host, link=link) for link in target.links}
    figures["latency_by_link_s"] = {link: each.latency_s for link, each in by_link.items()}
    figures["system_energy_by_link_j"] = {link: c.system_energy_j for link, c in by_link.items()}

    joules = mean(estimate.joules, lambda *where: where)
    counts = mean(estimate.counts, lambda *where: where)
    seconds = mean(estimate.seconds, lambda segment, layer, cause: (segment, layer))
    causes = dict.fromkeys(cause for _, _, cause in joules)
    for layer in figures["layers"]:
        where = layer["segment"], layer["name"]
        layer["synaptic_ops"] = round(counts[(*where, "synaptic_ops")])
        layer["energy_by_cause_j"] = {cause: joules[(*where, cause)] for cause in causes}
        layer["energy_j"] = sum(layer["energy_by_cause_j"].values())
        layer["slowest_for_s"] = seconds.get(where, 0.0)
    steps_s = mean(estimate.seconds, lambda segment, layer, cause: (layer, cause))
    figures["bottleneck"] = bottleneck(figures, steps_s)


def packed_figures(packed: Estimate, host: HostCost) -> Record:
    """The estimate for the same lanes on the fewest cores, as Intel's compiler would place them."""
    cost = packed.cost(host)
    return {
        "cores": packed.core_map.cores,
        "chip_time_s": float(cost.chip_s),
        **{key: float(getattr(cost, key)) for key in RANGED},
    }


def put_measured_first(figures: Record, readings: "Readings") -> None:
    """Give the main keys the board's figures. The estimate moves under "estimate"."""
    figures["estimate"] = {key: figures.pop(key) for pair in RANGED.items() for key in pair}
    host_s = figures["latency_by_cause_s"]["host"]
    idle_w = max(run.static_w for run in readings.runs)
    ends = [
        sum(
            (run.static_w + pick(run.power_samples_w) - run.idle_w) * run.seconds_per_cloud
            for run in readings.of("replay")
        )
        for pick in (min, max)
    ]
    figures |= {
        "measured": True,
        "board": readings.board,
        "link": "embedded",
        "chip_energy_j": readings.energy_j("replay"),
        "chip_energy_range_j": ends,
        "system_energy_j": readings.energy_j("streaming")
        + host_s * (figures["host_power_w"] + idle_w),
        "latency_s": readings.seconds("streaming") + host_s,
        "measured_chip_time_s": readings.seconds("replay"),
        "measured_synaptic_ops": sum(run.synaptic_ops_per_cloud for run in readings.of("replay")),
    }
    figures["warnings"] += readings.warnings
