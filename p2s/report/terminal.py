"""A report as text."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from p2s.report.report import Record
from p2s.report.words import headlines, host_work, percent, plural, si
from p2s.text import printable

MOST_ROWS = 12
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
            ("On the chip", ">Lanes", ">Cores", ">Fullest", ">Firing", ">Agreement"),
            (
                (
                    layer["name"],
                    str(layer["lanes"]),
                    str(layer["cores"]),
                    *(percent(layer[key]) for key in ("fullness", "firing_rate", "agreement")),
                )
                for layer in layers
            ),
            [2 - layer["agreement"] if layer["agreement"] is not None else 0 for layer in layers],
        )
    if (shared := figures["output_agreement"]) is not None:
        yield _text(f"On the sample, the output agrees {percent(shared)} with the model's.")
    if crossings := figures["crossings"]:
        rows = [
            (name, side, *rest)
            for side in ("chip", "host")
            for name, *rest in _by_reason(
                [each for each in crossings if each["direction"] == f"to_{side}"], "values"
            )
        ]
        yield _table(("Crossing", "To", ">Values", "Reason"), rows)
    if nodes := figures["host_nodes"]:
        yield _table(("On the host", ">MACs", "Reason"), _by_reason(nodes, "macs"))


def _by_reason(entries: Sequence[Record], size: str) -> Iterator[tuple[str, str, str]]:
    """One row for each reason, named after its largest entry."""
    for reason in dict.fromkeys(entry["reason"] for entry in entries):
        group = [entry for entry in entries if entry["reason"] == reason]
        name = max(group, key=lambda entry: entry[size])["name"]
        more = f" and {len(group) - 1} more" if len(group) > 1 else ""
        yield name + more, si(sum(entry[size] for entry in group)), reason


def _profile(figures: Record) -> Iterator[RenderableType]:
    kind = "generated input" if figures["generated_samples"] else "input"
    how = f"Measured on {figures['board']}" if figures["measured"] else "Estimated"
    yield _table(
        (f"{how}, per cloud", ">", f"Mean of {plural(figures['samples'], kind)}"),
        headlines(figures),
    )
    if layers := figures["layers"]:
        yield _table(
            ("Layer, estimated", ">Cores", ">Firing", ">Ops", ">Energy", ">Slowest for"),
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
    yield Group(_text(figures["bottleneck"]), _text(host_work(figures), "dim"))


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
