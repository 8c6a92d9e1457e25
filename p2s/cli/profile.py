"""`p2s profile` and `p2s calibrate`."""

import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from p2s.cli.board import board_options
from p2s.cli.common import check_outputs, emit, json_option, open_program, progress
from p2s.cli.input_options import up_option

if TYPE_CHECKING:
    from p2s.runtime.lava import Board


@click.command()
@click.argument("program_file", metavar="PROGRAM")
@click.argument("files", nargs=-1, metavar="[FILE]...")
@click.option(
    "--backend",
    type=click.Choice(["fast", "lava", "loihi2"]),
    default="fast",
    show_default=True,
    help="What supplies the spikes. With loihi2, time and energy are measured on a board.",
)
@click.option("--html", type=Path, help="Also write the report as one page.")
@click.option("--limit", type=click.IntRange(min=1), help="Stop after this many clouds.")
@click.option("--category", help="For a part segmenter: what the objects are.")
@up_option
@click.option(
    "--readings",
    type=Path,
    help="loihi2: where to save the raw readings.  [default: PROGRAM-TIME.readings.json]",
)
@board_options
@json_option
def profile(
    program_file: str,
    files: tuple[str, ...],
    backend: str,
    html: Path | None,
    limit: int | None,
    category: str | None,
    up: str | None,
    readings: Path | None,
    board: "Board | None",
    as_json: bool,
) -> None:
    """Report the energy and the time that a cloud takes.

    Without files, it uses generated shapes.
    """
    from p2s import report

    if backend == "loihi2":
        stamp = time.strftime("%Y%m%d-%H%M%S")
        readings = readings or Path(f"{Path(program_file).stem}-{stamp}.readings.json")
    elif readings:
        raise click.UsageError("--readings needs --backend loihi2")
    check_outputs([html, readings], [program_file, *files])
    program = open_program(program_file)
    with progress() as bars:
        result = report.profile(
            program,
            files or None,
            backend=backend,
            board=board,
            readings=readings,
            up=up,
            category=category,
            limit=limit,
            track=partial(bars.track, description="Profiling"),
        )
    if html:
        result.write_html(html)
    if as_json:
        emit(result.record() | ({"readings": str(readings)} if readings else {}))
    else:
        result.show()
    for path in filter(None, (readings, html)):
        click.echo(f"Wrote {path}", err=True)


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="READINGS...")
@click.option("-o", "--output", type=Path, required=True, help="The TOML profile to write.")
@json_option
def calibrate(files: tuple[str, ...], output: Path, as_json: bool) -> None:
    """Fit a target's costs to what `p2s profile --backend loihi2` read from a board."""
    from p2s.hw_profiles import save_target
    from p2s.runtime.energy import calibration

    check_outputs([output], list(files))
    target, factors = calibration.calibrate([calibration.Measurement.load(file) for file in files])
    save_target(target, output)
    values = {key: value for key, value, _ in target.figures() if key in factors}
    if as_json:
        emit({"output": str(output), "values": values, "factors": factors})
        return
    for key, value in values.items():
        click.echo(f"{key:<28}{value:>10.4g}  (× {factors[key]:.3g})")
    click.echo(f"Wrote {output}. Compile with --target {output} to use it.")
