"""Figures as people read them, for the terminal and the page alike."""

from collections.abc import Iterator, Mapping, Sequence
from math import floor, log10
from typing import Any

Figures = Mapping[str, Any]

PREFIXES = {-4: "p", -3: "n", -2: "µ", -1: "m", 0: "", 1: "k", 2: "M", 3: "G", 4: "T"}

STEP_CAUSES = {
    "synapses": "synaptic operations, most of all those of {}",
    "neurons": "neuron updates, most of all those of {}",
    "back pressure": "the cores that take in the spikes of {}",
    "mesh": "traffic on the mesh",
    "chip links": "traffic between chips",
    "barrier": "the barrier, which only fewer steps can help",
}

LINKS = {"embedded": "the embedded link", "ethernet": "Ethernet"}

DELAYS = {
    "chip": "the chip",
    "host link": "the host link",
    "reloads": "reloading the chips",
    "host": "the host's own work",
}


def si(value: float, unit: str = "") -> str:
    """Three significant digits and a prefix, as in "850 µJ"."""
    value = float(f"{value:.3g}")
    power = min(max(floor(log10(abs(value)) / 3), -4), 4) if value else 0
    if unit == "s":
        power = min(power, 0)
    return f"{value / 1000**power:,g} {PREFIXES[power]}{unit}".rstrip()


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def headlines(figures: Figures) -> Iterator[tuple[str, str, str]]:
    """A profile's main figures: what each is, its value, and a remark."""

    def cost(label: str, name: str, unit: str, scope: str) -> tuple[str, str, str]:
        key = f"{name}_{unit.lower()}"
        if figures["measured"]:
            scope += f"; estimated {si(figures['estimate'][key], unit)}"
        else:
            low, high = (si(end, unit) for end in figures[f"{name}_range_{unit.lower()}"])
            scope = scope if low == high else f"{low} to {high}; {scope}"
        return label, si(figures[key], unit), scope

    if not figures["cores"]:
        yield cost("System energy", "system_energy", "J", "all on the host")
        yield cost("Latency", "latency", "s", "all on the host")
    else:
        yield cost("Chip energy", "chip_energy", "J", "input on the chip")
        if (packed := figures.get("packed")) and packed["cores"] != figures["cores"]:
            remark = f"on {plural(packed['cores'], 'core')}, Intel's likely choice on a board"
            yield "Chip energy, packed", si(packed["chip_energy_j"], "J"), remark
        assumed = figures["measured"] and figures["host_power_source"] == "assumed"
        host = "an assumed host power" if assumed else "host"
        yield cost("System energy", "system_energy", "J", f"with link and {host}")
        yield cost("Latency", "latency", "s", f"over {LINKS[figures['link']]}")
        yield "Synaptic ops", *_operations(figures)
    yield "Papers' 45 nm formula", si(figures["formula_45nm_energy_j"], "J"), _formula(figures)


def _operations(figures: Figures) -> tuple[str, str]:
    counted = si(figures["synaptic_ops"])
    if figures["measured"]:
        return si(figures["measured_synaptic_ops"]), f"the chip's counters; estimated {counted}"
    return counted, f"{si(figures['synaptic_ops_with_zeros'])} with zero weights"


def _formula(figures: Figures) -> str:
    if not (on_chip := figures["formula_45nm_chip_energy_j"]):
        return "arithmetic alone"
    return f"arithmetic alone; its chip part is {figures['chip_energy_j'] / on_chip:,.0f}× lower"


def bottleneck(
    estimate: Figures,
    link: str,
    layers: Sequence[Figures],
    steps_s: Mapping[tuple[str | None, str], float],
) -> str:
    """What takes the time and the energy. `steps_s` is the chip's time by layer and cause."""
    delay, share = _largest(estimate["latency_by_cause_s"])
    sentences = [f"By the estimate, {share} of the latency is {DELAYS[delay]}."]
    if delay == "host link":
        sentences += [
            f"Over {LINKS[other]} a cloud would take {si(seconds, 's')} and "
            f"{si(estimate['system_energy_by_link_j'][other], 'J')}."
            for other, seconds in estimate["latency_by_link_s"].items()
            if other != link
        ]
    if steps_s:
        cause, share = _largest(estimate["chip_time_by_cause_s"])
        layer, _ = _largest({at: s for (at, why), s in steps_s.items() if why == cause})
        waits_for = STEP_CAUSES[cause].format(layer)
        sentences.append(f"The chip spends {share} of its time waiting for {waits_for}.")
        cause, share = _largest(estimate["chip_energy_by_cause_j"])
        dearest, _ = _largest({layer["name"]: layer["energy_j"] for layer in layers})
        sentences.append(f"Of its energy, {share} goes on {cause}; the dearest layer is {dearest}.")
    return " ".join(sentences)


def host_work(figures: Figures) -> str:
    return (
        f"The host's work ({si(figures['host_macs'])} multiply-adds) took "
        f"{si(figures['host_time_s'], 's')} here, at {figures['host_power_w']:.3g} W "
        f"({figures['host_power_source']})."
    )


def _largest(amounts: Mapping[Any, float]) -> tuple[Any, str]:
    """The key with the largest amount, and its share in words."""
    key = max(amounts, key=lambda key: amounts[key])
    share = amounts[key] / (sum(amounts.values()) or 1)
    return key, "all" if share == 1 else "nearly all" if share >= 0.995 else f"{share:.0%}"
