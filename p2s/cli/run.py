"""`p2s run`: a program on files, folders or standard input."""

import atexit
import gc
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import click

from p2s.cli.common import check_outputs, emit, json_option, open_program
from p2s.cli.input_options import open_session, session_options, up_option
from p2s.errors import CloudError, OutputError
from p2s.text import printable


@click.command()
@click.argument("program_file", metavar="PROGRAM")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, readable=False),
    help="A .csv or .jsonl table. For a segmenter also a .ply, .las, .laz, .npy or .label file, "
    "or a folder for one such file a cloud.",
)
@click.option(
    "--output-format",
    type=click.Choice(["ply", "las", "laz", "npy", "label"]),
    help="For the files in an output folder.  [default: to suit each input]",
)
@click.option("--format", metavar="EXTENSION", help="Read every file as this: ply, bin, csv, ...")
@click.option("--category", help="For a part segmenter: what the objects are, such as chair.")
@up_option
@session_options
@json_option
def run(
    program_file: str,
    files: tuple[str, ...],
    output: Path | None,
    output_format: str | None,
    format: str | None,
    category: str | None,
    up: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Classify or segment point clouds.

    A FILE may be a folder, or - for standard input. A file that cannot be used is reported, the
    others are still processed, and the exit status is 1.
    """
    with _starting_up():
        from p2s.cli import run_output
        from p2s.runtime.jobs import run_files
        from p2s.runtime.scenes import category_input

        program = open_program(program_file)
    category_input(program.classes if program.task == "segment" else (), category)
    inputs, failures = _find(files)
    names = [path for path, _ in inputs]
    with ExitStack() as stack:
        add_to_table = results = None
        if output and not output.is_dir():
            redirected = "/dev/stdin" if "-" in files else None  # a link to the file, if it is one
            check_outputs([output], [program_file, redirected, *names])
        if output and output.suffix[1:].lower() in run_output.TABLE_FORMATS:
            add_to_table = stack.enter_context(run_output.table(output, program))
        elif output and program.task == "classify":
            raise run_output.refusal(output, run_output.TABLE_FORMATS)
        elif output:
            results = run_output.ResultFiles(output, program, dict(inputs), output_format)
        session = stack.enter_context(open_session(program, **options))
        outcomes = run_files(session, names, up=up, format=format, category=category)
        successes = 0
        for outcome in stack.enter_context(closing(outcomes)):
            error = outcome.error or (results and results.clash(outcome))
            if error:
                failures += 1
                click.echo(f"error: {printable(error)}", err=True)
                continue
            successes += 1
            record = run_output.describe(outcome, program)
            if results:
                record["output"] = str(results.write(outcome))
            if add_to_table:
                add_to_table(record)
            try:
                if as_json:
                    emit(record)
                else:
                    click.echo(run_output.sentence(outcome, record))
            except OSError as fault:
                if add_to_table:  # or the table would take the blame
                    raise OutputError(f"cannot write standard output: {fault.strerror}") from fault
                raise
        if not successes:
            raise SystemExit(1)  # from inside, so that an earlier table is not replaced by nothing
    if failures:
        raise CloudError(f"{failures:,} of {failures + successes:,} inputs could not be processed")


@contextmanager
def _starting_up() -> Iterator[None]:
    """Spare the garbage collector the modules, which last. It would take a quarter of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        click.get_current_context().call_on_close(gc.unfreeze)
        atexit.register(gc.freeze)


def _find(arguments: Sequence[str]) -> tuple[list[tuple[Path, Path]], int]:
    """Each file with its path below its argument, and the number of folders that hold none."""
    from p2s.pointcloud.read import cloud_files

    inputs, empty = [], 0
    for root in map(Path, arguments):
        found = list(cloud_files([root]))
        inputs += [
            (path, Path(path.name) if path == root else path.relative_to(root)) for path in found
        ]
        if not found:
            empty += 1
            click.echo(printable(f"error: {root}: the folder holds no point-cloud files"), err=True)
    return inputs, empty
