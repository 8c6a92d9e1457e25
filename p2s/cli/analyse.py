"""`p2s analyse`: the papers' own analyses of a model."""

from itertools import chain, islice
from pathlib import Path
from typing import Any

import click

from p2s.cli.common import check_outputs, emit, json_option, progress
from p2s.cli.input_options import up_option

_FORMULAS = {
    "spikenet_formula": "SpikeNet's, over all layers",
    "p2sreslnet_formula": "P2SResLNet's, over kernel-point layers",
}


@click.command()
@click.argument("model")
@click.argument("files", nargs=-1, metavar="[FILE]...")
@click.option("--limit", type=click.IntRange(min=1), help="Use at most this many clouds.")
@up_option
@click.option("--category", help="The shapes' category, for a part segmenter.")
@click.option("--layer", help="Colour the first cloud's points by these neurons' spikes.")
@click.option("--channel", type=int, help="Colour by this one of the layer's channels, not all.")
@click.option("-o", "--output", type=Path, help="The PLY file for the coloured points.")
@json_option
def analyse(
    model: str,
    files: tuple[str, ...],
    limit: int | None,
    up: str | None,
    category: str | None,
    layer: str | None,
    channel: int | None,
    output: Path | None,
    as_json: bool,
) -> None:
    """Show a model's firing rates and the papers' 45 nm energy, or colour points by spikes.

    The float network runs on each FILE, or else on ten built-in shapes.
    """
    if (layer is None) != (output is None) or (layer is None and channel is not None):
        raise click.UsageError("colouring points takes both --layer and --output")

    from p2s.models import analysis
    from p2s.models.checkpoint import load_model
    from p2s.pointcloud.read import cloud_files, read_clouds
    from p2s.pointcloud.shapes import sample_shapes

    paths = list(cloud_files(files))
    check_outputs([output], [model, *paths])
    loaded = load_model(model)
    batches = (read_clouds(path, up) for path in paths)
    given = (batch[index] for batch in batches for index in range(len(batch)))
    clouds: Any = given if files else sample_shapes(loaded.preprocessing.points).values()
    clouds = islice(clouds, limit)
    first = list(islice(clouds, 1))
    with progress() as bars:
        counted = bars.track(chain(first, clouds), total=limit, description="Analysing")
        record = analysis.analyse(loaded, counted, category).record()
    if layer is not None and output is not None:
        coloured = analysis.spikes_by_point(loaded, first[0], layer, channel, category)
        analysis.write_coloured(output, *coloured)
        record["output"] = str(output)
    if as_json:
        emit(record)
    else:
        _show(record)


def _show(record: dict[str, Any]) -> None:
    from rich.console import Console
    from rich.table import Table

    from p2s.report.words import plural

    console = Console(markup=False, highlight=False)
    for kind in ("layer", "block"):
        rates = Table(box=None)
        rates.add_column(kind.capitalize(), overflow="fold")
        rates.add_column("Firing rate", justify="right")
        for name, rate in record[f"{kind}_rates"].items():
            rates.add_row(name, f"{rate:.1%}")
        console.print(rates, "")
    energy = Table("45 nm formula", "Multiply-adds", "Accumulates", "Energy", "No spikes", box=None)
    for key in filter(record.__contains__, _FORMULAS):
        counts = (f"{record[key][name] / 1e6:,.1f} M" for name in ("multiply_adds", "accumulates"))
        joules = (record[key][name] for name in ("energy_j", "non_spiking_energy_j"))
        energy.add_row(_FORMULAS[key], *counts, *(f"{each * 1e3:.3g} mJ" for each in joules))
    console.print(energy)
    console.print(
        f"\nMeans over {plural(record['clouds'], 'cloud')}. The formulas price arithmetic alone; "
        "`p2s profile` estimates what Loihi would take."
    )
    if "output" in record:
        console.print(f"Wrote {record['output']}")
