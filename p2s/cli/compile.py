"""`p2s-compile`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from p2s.cli.common import check_outputs, emit, json_option
from p2s.cli.compile_inputs import Shape, gather
from p2s.text import printable

if TYPE_CHECKING:
    from p2s.compiler.exporters import Export


@click.command()
@click.argument("model")
@click.option("--target", default="loihi2", show_default=True, help="A target's name or TOML file.")
@click.option("-o", "--output", type=Path, help="The program to write.  [default: MODEL.p2s]")
@click.option(
    "--model",
    "builder",
    metavar="MODULE:FUNCTION",
    help="What builds your own network. MODEL is then its state dict.",
)
@click.option(
    "--input-shape",
    "shapes",
    type=Shape(),
    multiple=True,
    help="The shape of its input, such as 1,1024,3. Repeat it for each input.",
)
@click.option("--example", type=Path, help="Or a real input: an .npy file, or an .npz of several.")
@click.option("--take", metavar="KEY", help="Which of several outputs to keep, such as 0.")
@click.option(
    "--calibrate",
    type=Path,
    metavar="DATA",
    help="A data set, or files of input, from which to take ranges and activity.",
)
@click.option(
    "--optimize",
    type=click.Choice(["energy", "latency", "cores"]),
    help="What the mapper minimises.  [default: energy]",
)
@click.option("--max-chips", type=click.IntRange(1), help="Use at most this many chips.")
@click.option("--html", type=Path, help="Also write the report as one page.")
@click.option("--netx", type=Path, metavar="DIR", help="Also write each chain as a .net file.")
@click.option("--nir", type=Path, metavar="DIR", help="Also write the chip layers as NIR graphs.")
@click.option("--nir-dt", default=1e-4, show_default=True, help="NIR's time step, in seconds.")
@json_option
def compile_model(
    model: str,
    target: str,
    output: Path | None,
    builder: str | None,
    shapes: tuple[tuple[int, ...], ...],
    example: Path | None,
    take: str | None,
    calibrate: Path | None,
    html: Path | None,
    netx: Path | None,
    nir: Path | None,
    nir_dt: float,
    as_json: bool,
    **mapping: Any,
) -> None:
    """Compile MODEL for a chip: a checkpoint, a bundled model's name, a lava-dl .net file, or a
    state dict with --model."""
    from p2s.compiler import compile
    from p2s.compiler.exporters import export_netx, export_nir
    from p2s.report import compile_report, profile

    path = Path(model)
    output = output or Path(f"{path.stem if path.is_file() else path.name}.p2s")
    exported = netx.glob("part*.net") if netx else ()
    check_outputs([output, html, *exported], [model, target, example, calibrate])
    given = gather(model, builder, shapes, example, calibrate)
    key = int(take) if take and take.isdecimal() else take
    program = compile(target=target, take=key, **given, **mapping)
    report = compile_report(program)
    exports = {}
    if nir:
        exports["nir"] = export_nir(program, nir, nir_dt)
    if netx:
        exports["netx"] = export_netx(program, netx)
    program.save(output)
    if html:
        (profile(program) if program.preprocessing else report).write_html(html)
    if as_json:
        records = {name: export.record() for name, export in exports.items()}
        emit({**report.record(), **records, "output": str(output)})
        return
    report.show()
    for export in exports.values():
        _show(export)
    click.echo(printable(f"Wrote {output}"))


def _show(export: "Export") -> None:
    lines = [f"Wrote {export.index}, which says how to feed"]
    lines += [f"  {entry['file']}: {', '.join(entry['layers'])}" for entry in export.files]
    lines += [f"  Left out {each.layer}: {each.reason}" for each in export.left_out]
    click.echo("\n".join(map(printable, lines)))
