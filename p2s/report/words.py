"""Figures as people read them, for the terminal and the page alike."""

from collections.abc import Mapping
from math import floor, log10
from typing import Any

PREFIXES = {-4: "p", -3: "n", -2: "µ", -1: "m", 0: "", 1: "k", 2: "M", 3: "G", 4: "T"}

STEP_CAUSES = {
    "synapses": "synaptic operations, most of all those of {}",
    "neurons": "neuron updates, most of all those of {}",
    "mesh": "traffic on the mesh",
    "chip links": "traffic between chips",
    "barrier": "the barrier, which only fewer steps can help",
}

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


def si_range(ends: list[float], unit: str) -> str:
    return " to ".join(si(end, unit) for end in ends)


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def headlines(figures: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    """A profile's main figures: what each is, its value, and a remark."""
    rows = []
    for label, name, unit, scope in (
        ("Chip energy", "chip_energy", "J", "input already on the chip"),
        ("System energy", "system_energy", "J", "with host link and host"),
        ("Latency", "latency", "s", f"over the {figures['link']} link"),
    ):
        key, remark = f"{name}_{unit.lower()}", scope
        if estimate := figures.get("estimate"):
            remark += f"; estimated {si(estimate[key], unit)}"
        else:
            remark = f"{si_range(figures[f'{name}_range_{unit.lower()}'], unit)}; {scope}"
        rows.append((label, si(figures[key], unit), remark))
    with_zeros = f"{si(figures['synaptic_ops_with_zeros'])} with zero weights"
    on_chip = si(figures["formula_45nm_chip_energy_j"], "J")
    formula = f"arithmetic alone; {on_chip} on the chip, where Loihi takes some 30× more"
    return [
        *rows,
        ("Synaptic ops", si(figures["synaptic_ops"]), with_zeros),
        ("Papers' 45 nm formula", si(figures["formula_45nm_energy_j"], "J"), formula),
    ]


def bottleneck(figures: Mapping[str, Any], steps_s: Mapping[tuple[str | None, str], float]) -> str:
    """What takes the time and the energy. `steps_s` is the chip's time by layer and cause."""
    delay, share = _largest(figures["latency_by_cause_s"])
    part = "Nearly all" if share > 0.995 else f"{share:.0%}"
    sentences = [f"{part} of the estimated latency is {DELAYS[delay]}."]
    others = {
        name: s for name, s in figures["latency_by_link_s"].items() if name != figures["link"]
    }
    if delay == "host link":
        sentences += [f"Over {name} a cloud would take {si(s, 's')}." for name, s in others.items()]
    if steps_s:
        cause, share = _largest(figures["chip_time_by_cause_s"])
        layer, _ = _largest({at: s for (at, why), s in steps_s.items() if why == cause})
        waits_for = STEP_CAUSES[cause].format(layer)
        sentences.append(f"The chip spends {share:.0%} of its time waiting for {waits_for}.")
        cause, share = _largest(figures["chip_energy_by_cause_j"])
        dearest, _ = _largest({layer["name"]: layer["energy_j"] for layer in figures["layers"]})
        sentences.append(
            f"{share:.0%} of its energy goes on {cause}; the dearest layer is {dearest}."
        )
    return " ".join(sentences)


def assumptions(figures: Mapping[str, Any]) -> list[str]:
    """What a reader of a profile has to know about its figures."""
    packed, host_s = figures["packed"], figures["latency_by_cause_s"]["host"]
    sentences = [
        f"The host's work, {si(figures['host_macs'])} multiply-adds included, took "
        f"{si(host_s, 's')} here, at {figures['host_power_w']:.3g} W "
        f"({figures['host_power_source']})."
    ]
    if packed["cores"] != figures["cores"]:
        sentences.append(
            "Intel's compiler keeps the lanes but chooses its own cores: packed into the fewest "
            f"({packed['cores']:,}), the chip would take {si(packed['chip_energy_j'], 'J')} and "
            f"the system {si(packed['system_energy_j'], 'J')}."
        )
    return sentences


def _largest(amounts: Mapping[Any, float]) -> tuple[Any, float]:
    key = max(amounts, key=lambda key: amounts[key])
    return key, amounts[key] / (sum(amounts.values()) or 1)
