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


def add_costs(
    figures: Record,
    estimate: Estimate,
    packed: Estimate,
    host: HostCost,
    readings: "Readings | None",
) -> None:
    """With a board's `readings` the main keys are measured, and the estimate moves aside."""
    link = "embedded" if readings else estimate.target.link
    estimated = _estimated(estimate, packed, host, link)
    _itemise(figures["layers"], estimate)
    steps_s = _mean(estimate, estimate.seconds, lambda segment, layer, cause: (layer, cause))
    figures |= {
        **{what: round(estimate.count(what)) for what in COUNTS},
        "measured": readings is not None,
        "link": link,
        "host_time_s": host.seconds,
        "host_power_w": host.watts or estimate.target.board.host_power_w,
        "host_power_source": "RAPL" if host.watts else "assumed",
        "bottleneck": bottleneck(estimated, link, figures["layers"], steps_s),
    }
    if readings:
        figures |= {**_measured(readings, figures), "estimate": estimated}
        figures["warnings"] += readings.warnings
    else:
        figures |= estimated


def _estimated(estimate: Estimate, packed: Estimate, host: HostCost, link: str) -> Record:
    """`packed` has the same lanes on the fewest cores, as Intel's compiler would place them."""
    cost, *ends = (estimate.cost(host, bound, link) for bound in ("nominal", "low", "high"))
    by_link = {name: estimate.cost(host, link=name) for name in estimate.target.links}
    main_keys, packed_cost = (*RANGED, "chip_time_s"), packed.cost(host, link=link)
    return {
        **{key: float(getattr(cost, key)) for key in main_keys},
        **{RANGED[key]: [float(getattr(end, key)) for end in ends] for key in RANGED},
        "packed": {
            "cores": packed.core_map.cores,
            **{key: float(getattr(packed_cost, key)) for key in main_keys},
        },
        "chip_energy_by_cause_j": {
            **_mean(estimate, estimate.joules, lambda segment, layer, cause: cause),
            "input": cost.input_j,
            "static power": cost.static_j,
        },
        "chip_time_by_cause_s": _mean(
            estimate, estimate.seconds, lambda segment, layer, cause: cause
        ),
        "system_energy_by_cause_j": {
            "chip": cost.chip_energy_j,
            "chip, waiting": cost.waiting_j,
            "host": cost.host_j,
        },
        "latency_by_cause_s": {
            "chip": cost.chip_time_s + cost.drain_s,
            "host link": cost.link_s,
            "reloads": cost.reload_s,
            "host": cost.host_s,
        },
        "latency_by_link_s": {name: each.latency_s for name, each in by_link.items()},
        "system_energy_by_link_j": {name: each.system_energy_j for name, each in by_link.items()},
    }


def _itemise(layers: list[Record], estimate: Estimate) -> None:
    seconds = _mean(estimate, estimate.seconds, lambda segment, layer, cause: (segment, layer))
    causes = dict.fromkeys(cause for _, _, cause in estimate.joules)
    for layer in layers:
        where, clouds = (layer["segment"], layer["name"]), estimate.clouds
        joules = {cause: float(estimate.joules[(*where, cause)]) / clouds for cause in causes}
        layer["synaptic_ops"] = round(estimate.counts[(*where, "synaptic_ops")] / clouds)
        layer["energy_by_cause_j"], layer["energy_j"] = joules, sum(joules.values())
        layer["slowest_for_s"] = seconds.get(where, 0.0)


def _mean(
    estimate: Estimate, table: Mapping[Any, float], key: Callable[..., Any]
) -> dict[Any, float]:
    """One of the estimate's tables for one cloud, regrouped by segment, layer and cause."""
    groups: dict[Any, float] = defaultdict(float)
    for where, amount in table.items():
        groups[key(*where)] += float(amount) / estimate.clouds
    return dict(groups)


def _measured(readings: "Readings", figures: Record) -> Record:
    """The board streamed clouds back to back. One on its own also waits for the pipeline."""
    replayed, streamed = readings.of("replay"), readings.of("streaming")
    drain = {segment["name"]: segment["drain_steps"] for segment in figures["segments"]}
    alone_s = [run.seconds_per_cloud + drain[run.segment] * run.step_s for run in streamed]
    streamed_j = sum(run.power_w * s for run, s in zip(streamed, alone_s, strict=True))
    host_s, idle_w = figures["host_time_s"], max(run.static_w for run in streamed)
    ends = [
        sum(
            (run.static_w + pick(run.power_samples_w) - run.idle_w) * run.seconds_per_cloud
            for run in replayed
        )
        for pick in (min, max)
    ]
    return {
        "board": readings.board,
        "chip_energy_j": readings.energy_j("replay"),
        "chip_energy_range_j": ends,
        "chip_time_s": readings.seconds("replay"),
        "system_energy_j": streamed_j + host_s * (figures["host_power_w"] + idle_w),
        "latency_s": sum(alone_s) + host_s,
        "measured_synaptic_ops": sum(run.synaptic_ops_per_cloud for run in replayed),
    }
