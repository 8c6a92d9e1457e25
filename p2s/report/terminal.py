"""A report as text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from p2s.report.report import Record
from p2s.report.words import assumptions, headlines, percent, plural, si
from p2s.text import printable

MOST_ROWS = 24
"""Longer tables are cut to their weightiest rows. JSON and the page have them all."""


def show(figures: Record, console: Console | None = None) -> None:
    console = console or Console()
    parts = _profile(figures) if "measured" in figures else _partition(figures)
    console.print(_text(_summary(figures), "bold"))
    for part in (*parts, *(_text(f"Note: {line}", "yellow") for line in figures["warnings"])):
        console.line()
        console.print(part)


def _summary(figures: Record) -> str:
    return (
        f"{figures['program']} on {figures['target']}: {plural(figures['cores'], 'core')}, "
        f"{plural(figures['chips'], 'chip')}, {plural(figures['chip_segments'], 'chip segment')}"
    )


def _partition(figures: Record) -> Iterator[RenderableType]:
    if layers := figures["layers"]:
        yield _table(
            ("On the chip", ">Lanes × width", ">Cores", ">Fullest core", ">Firing", ">Agreement"),
            (
                (
                    layer["name"],
                    f"{layer['lanes']} × {layer['channels']}",
                    str(layer["cores"]),
                    *(percent(layer[key]) for key in ("fullness", "firing_rate", "agreement")),
                )
                for layer in layers
            ),
            [2 - layer["agreement"] if layer["agreement"] is not None else 0 for layer in layers],
        )
    if (shared := figures["output_agreement"]) is not None:
        yield _text(
            f"On the sample, the whole program's output agrees {percent(shared)} with the model's."
        )
    if crossings := figures["crossings"]:
        arrows = {"to_chip": "in ", "to_host": "out"}
        yield _table(
            ("Crossing", ">Values", "Reason"),
            (
                (f"{arrows[each['direction']]} {each['name']}", si(each["values"]), each["reason"])
                for each in crossings
            ),
            [crossing["values"] for crossing in crossings],
        )
    reasons = defaultdict(list)
    for node in figures["host_nodes"]:
        reasons[node["reason"]].append(node)
    rows = []
    for reason, nodes in reasons.items():
        name = max(nodes, key=lambda node: node["macs"])["name"]
        more = f" and {len(nodes) - 1} more" if len(nodes) > 1 else ""
        rows.append((name + more, si(sum(node["macs"] for node in nodes)), reason))
    if rows:
        yield _table(("On the host", ">MACs", "Reason"), rows)


def _profile(figures: Record) -> Iterator[RenderableType]:
    kind = "generated input" if figures["generated_samples"] else "input"
    how = f"Measured on {figures['board']}" if figures["measured"] else "Estimated"
    yield _table(
        (f"{how}, per cloud", ">", f"Mean of {plural(figures['samples'], kind)}"),
        headlines(figures),
    )
    if layers := figures["layers"]:
        yield _table(
            ("Layer, estimated", ">Cores", ">Firing", ">Synaptic ops", ">Dynamic", ">Slowest for"),
            (
                (
                    layer["name"],
                    str(layer["cores"]),
                    percent(layer["firing_rate"]),
                    si(layer["synaptic_ops"]),
                    si(layer["energy_j"], "J"),
                    si(layer["slowest_for_s"], "s") if layer["slowest_for_s"] else "",
                )
                for layer in layers
            ),
            [layer["energy_j"] for layer in layers],
        )
    yield _text(figures["bottleneck"])
    yield _text(" ".join(assumptions(figures)), "dim")


def _table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], weights: Sequence[float] = ()
) -> Table:
    """A heading that starts with ">" is over figures."""
    table = Table(box=None, pad_edge=False, caption_justify="left")
    for heading in headings:
        if heading.startswith(">"):
            table.add_column(_text(heading[1:]), justify="right", no_wrap=True)
        else:
            table.add_column(_text(heading), overflow="fold")
    left_out = set(sorted(range(len(weights)), key=lambda row: -weights[row])[MOST_ROWS:])
    for number, row in enumerate(rows):
        if number not in left_out:
            table.add_row(*map(_text, row))
    if left_out:
        table.caption = f"and {len(left_out):,} more; --json and --html have them all"
    return table


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)
