"""`p2s-compile`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from p2s.cli.common import emit, json_option
from p2s.errors import DataError, OutputError

if TYPE_CHECKING:
    from p2s.pointcloud.cloud import Cloud

_CALIBRATION_CLOUDS = 32


@click.command()
@click.argument("model")
@click.option("--target", default="loihi2", show_default=True, help="A target's name or TOML file.")
@click.option("-o", "--output", type=Path, help="The program to write.  [default: MODEL.p2s]")
@click.option(
    "--calibrate",
    type=Path,
    metavar="DATA",
    help="A data set, or cloud files, from which to take ranges and activity.",
)
@click.option(
    "--optimize",
    type=click.Choice(["energy", "latency", "cores"]),
    help="What the mapper minimises.  [default: energy]",
)
@click.option("--max-chips", type=click.IntRange(1), help="Use at most this many chips.")
@click.option("--html", type=Path, help="Also write the report as one page.")
@json_option
def compile_model(
    model: str,
    target: str,
    output: Path | None,
    calibrate: Path | None,
    optimize: str | None,
    max_chips: int | None,
    html: Path | None,
    as_json: bool,
) -> None:
    """Compile MODEL, a checkpoint or a bundled model's name, for a chip."""
    from p2s.compiler import compile
    from p2s.report import compile_report, profile

    output = output or Path(f"{Path(model).name.removesuffix('.pt')}.p2s")
    if output.resolve() == Path(model).resolve():
        raise OutputError(f"writing {output} would replace the model; choose another -o")
    clouds = _calibration_clouds(calibrate) if calibrate else None
    program = compile(model, target, calibrate=clouds, optimize=optimize, max_chips=max_chips)
    report = compile_report(program)
    program.save(output)
    if html:
        (profile(program) if program.preprocessing else report).write_html(html)
    if as_json:
        emit({**report.record(), "output": str(output)})
    else:
        report.show()
        click.echo(f"Wrote {output}")


def _calibration_clouds(data: Path) -> "Iterator[Cloud]":
    """A spread of a data set's training clouds, or else the first clouds among plain files."""
    from itertools import islice

    from p2s.pointcloud.read import cloud_files, read_clouds
    from p2s.training.datasets import open_dataset, spread

    try:
        clouds = (sample.load() for sample in spread(open_dataset(data).train, _CALIBRATION_CLOUDS))
    except DataError:
        files = map(read_clouds, cloud_files([data]))
        clouds = (file[index] for file in files for index in range(len(file)))
    return islice(clouds, _CALIBRATION_CLOUDS)
