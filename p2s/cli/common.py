"""What the commands share. Results go to standard output, and all else to standard error."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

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


def open_program(name: str) -> "Program":
    from p2s.errors import ProgramError
    from p2s.program.storage import load

    bundled = Path(__file__).parents[1] / "models" / "bundled" / f"{Path(name).name}.pt"
    if not Path(name).exists() and bundled.exists():
        raise ProgramError(f"{name} is a model; compile it first: p2s-compile {name}")
    return load(name)
