"""The options of the commands that feed users' clouds to a program."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from p2s.cli.board import board_options

if TYPE_CHECKING:
    from p2s.program.program import Program
    from p2s.runtime.lava import Board
    from p2s.runtime.session import Session

up_option = click.option(
    "--up",
    type=click.Choice(["x", "y", "z", "-x", "-y", "-z"], case_sensitive=False),
    help="The axis that points upwards in the files.  [default: z]",
)


def session_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options whose values `open_session` takes."""
    backend = click.option(
        "--backend",
        type=click.Choice(["fast", "lava", "loihi2", "reference"]),
        default="fast",
        show_default=True,
        help="The fast engine, Lava's simulator, a Loihi 2 board, or the reference operators.",
    )
    threads = click.option("--threads", type=click.IntRange(1, 1024), help="[default: all cores]")
    return backend(threads(board_options(command)))


def open_session(
    program: "Program", backend: str, threads: int | None, board: "Board | None"
) -> "Session":
    from p2s.runtime.session import Session

    options = {"board": board} if board else {}
    return Session(program, backend, threads, **options)
