"""What the commands share. Results go to standard output, and all else to standard error."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from p2s.errors import OutputError, ProgramError

if TYPE_CHECKING:
    from rich.progress import Progress

    from p2s.program.program import Program

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON alone, in SI units.")


def emit(record: dict[str, Any]) -> None:
    """Print one line of JSON."""
    click.echo(json.dumps(record, allow_nan=False))


def progress() -> "Progress":
    """Progress bars that vanish when done, and show only on a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, markup=False)
    return Progress(
        console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    )


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | str | None]) -> None:
    """Before any work, so that no input is lost, nor a result for want of a place to put it."""
    taken = {Path(path).resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise OutputError(f"writing {path} would replace another of this command's files")
        if path.is_dir() or not path.resolve().parent.is_dir():
            raise OutputError(f"cannot write {path}: name a file in a folder that exists")
        taken.add(path.resolve())


def open_program(name: str) -> "Program":
    from p2s.models.bundled import bundled_models
    from p2s.program.storage import load

    if not Path(name).exists() and Path(name).name in bundled_models():
        raise ProgramError(f"{name} is a model; compile it first: p2s-compile {name}")
    return load(name)
