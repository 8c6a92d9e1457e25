"""A report as one HTML page, with no script and nothing to fetch. The template escapes all text."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from p2s.hw_profiles.schema import Chip, Target
from p2s.program.circuit import lower
from p2s.program.mapping.memory import RESOURCES
from p2s.program.mapping.mesh import position
from p2s.program.program import Program
from p2s.report import words
from p2s.report.activity import ColouredCloud
from p2s.report.report import Record
from p2s.runtime.energy.estimate import core_map_of

PALETTE = (
    *("#3b6fd4", "#f08c2e", "#2ea583", "#d94f70", "#8d66d6", "#d4b021"),
    *("#38b2d6", "#a86a45", "#e383c4", "#7fae3a", "#5c6b8a", "#e0583a"),
)
CAUSE_COLOURS = {
    **dict.fromkeys(("synapses", "chip"), PALETTE[0]),
    **dict.fromkeys(("neurons", "host"), PALETTE[2]),
    **dict.fromkeys(("messages", "mesh", "host link"), PALETTE[1]),
    **dict.fromkeys(("spikes", "chip links", "reloads"), PALETTE[3]),
    **dict.fromkeys(("input", "back pressure"), PALETTE[4]),
    **dict.fromkeys(("static power", "barrier", "chip, waiting"), "#9aa5b8"),
}
HEAT = ((48, 42, 140), (160, 48, 150), (236, 104, 78), (250, 205, 50))
MOST_DOTS = 1500


class Cell(NamedTuple):
    """A core, at `x` and `y` in routers, and `size` routers wide. A free one has no layer."""

    x: float
    y: float
    size: float
    layer: str = ""
    colour: str = ""
    load: float | None = None


def render(
    program: Program,
    figures: Record,
    core_loads: Mapping[str, np.ndarray],
    clouds: Sequence[ColouredCloud],
) -> str:
    environment = Environment(
        loader=PackageLoader("p2s.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"si": words.si, "percent": words.percent, "plural": words.plural}
    target = Target.model_validate(program.target)
    legend, colours = _colours(figures["layers"])
    profiled = "measured" in figures
    rates = np.concatenate([cloud.rates for cloud in clouds] or [np.zeros(1)])
    low, high = np.quantile(rates, [0.02, 0.98])
    return environment.get_template("page.html.jinja").render(
        report=figures,
        target=target,
        profiled=profiled,
        headlines=list(words.headlines(figures)) if profiled else [],
        host_work=words.host_work(figures) if profiled else "",
        estimate=figures.get("estimate", figures),
        legend=legend,
        colours=colours,
        cause_colours=CAUSE_COLOURS,
        resources=RESOURCES,
        chips=_chips(program, target.chip, colours, core_loads),
        clouds=[(cloud.name, list(_dots(cloud, low, high))) for cloud in clouds],
        heat={
            "low": low,
            "high": high,
            "stops": [_heat(at) for at in np.linspace(0, 1, len(HEAT))],
        },
    )


def _colours(layers: Sequence[Record]) -> tuple[dict[str, str], dict[tuple[str, str], str]]:
    """A legend, and the colour by segment and layer. Too many layers take their segment's."""
    several = len({layer["segment"] for layer in layers}) > 1
    key = "segment" if several and len(layers) > len(PALETTE) else "name"
    legend = dict(zip(dict.fromkeys(layer[key] for layer in layers), cycle(PALETTE)))
    return legend, {(layer["segment"], layer["name"]): legend[layer[key]] for layer in layers}


def _chips(
    program: Program,
    chip: Chip,
    colours: Mapping[tuple[str, str], str],
    core_loads: Mapping[str, np.ndarray],
) -> dict[str, list[Cell]]:
    """The cores of each chip in each load, by a caption."""
    core_map, cores = core_map_of(program), np.arange(chip.cores)
    side = int(np.ceil(np.sqrt(chip.cores_per_router)))
    (x, y), (row, column) = position(cores, chip), np.divmod(cores % chip.cores_per_router, side)
    size = 0.88 / side
    free = [
        Cell(left, top, size) for left, top in zip(x + column * size, y + row * size, strict=True)
    ]
    load_of = {name: number for number, load in enumerate(core_map.loads, 1) for name in load}
    chips: dict[str, list[Cell]] = {}
    for stage in program.chip_stages:
        name, circuit = stage.segment.name, lower(stage.segment, stage.lanes)
        prefix = f"load {load_of[name]}, " if len(core_map.loads) > 1 else ""
        loads = iter(core_loads.get(name, ()))
        for population, split in core_map.segments[name].items():
            colour = colours[name, circuit[population].layer]
            for number, core in zip(*np.divmod(split.places.ravel(), chip.cores), strict=True):
                cells = chips.setdefault(f"{prefix}chip {number + 1}", list(free))
                cells[core] = free[core]._replace(
                    layer=population, colour=colour, load=next(loads, None)
                )
    return chips


def _dots(cloud: ColouredCloud, low: float, high: float) -> Iterator[tuple[float, float, str]]:
    """x, y and colour, within a circle of radius 100, from back to front. Idle points have none."""
    covered = {site.tobytes() for site in cloud.sites}
    idle = [point for point in cloud.points if point.tobytes() not in covered]
    points = np.array([*cloud.sites, *idle])
    heat = (cloud.rates - low) / (high - low or 1)
    turn, tilt = np.radians([35, 22])
    x, y, z = (points - (points.min(axis=0) + points.max(axis=0)) / 2).T
    across, away = x * np.cos(turn) - y * np.sin(turn), x * np.sin(turn) + y * np.cos(turn)
    up = z * np.cos(tilt) + away * np.sin(tilt)
    scale = 100 / (np.abs([across, up]).max() or 1)
    shown = np.random.default_rng(0).permutation(len(points))[:MOST_DOTS]
    for at in shown[np.argsort(-away[shown])]:
        yield across[at] * scale, -up[at] * scale, _heat(heat[at]) if at < len(heat) else ""


def _heat(share: float) -> str:
    stops = np.linspace(0, 1, len(HEAT))
    return "#" + "".join(
        f"{round(np.interp(share, stops, part)):02x}" for part in np.transpose(HEAT)
    )
