"""The options that name a Loihi 2 board, for each command that can use one."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

_OPTIONS = (
    click.option("--partition", help="loihi2: the SLURM partition."),
    click.option("--board", "name", help="loihi2: the board's name in SLURM."),
    click.option("--host", help="loihi2: the address of the board's Ethernet host."),
    click.option(
        "--board-chips",
        "chips",
        type=click.IntRange(min=1),
        help="loihi2: the chips on the board, so that idle ones are left out of measured power.",
    ),
    click.option(
        "--board-timeout",
        "time_limit_s",
        type=click.FloatRange(min=0, max=86400, min_open=True),
        help="loihi2: the seconds that the board may stay silent.  [default: 600]",
    ),
)
_FIELDS = ("partition", "name", "host", "chips", "time_limit_s")


def board_options(command: Callable[..., None]) -> Callable[..., None]:
    """Hand `command` one `board`: a `Board` with `--backend loihi2`, and otherwise None."""

    @wraps(command)
    def with_board(**arguments: Any) -> None:
        given = {field: value for field in _FIELDS if (value := arguments.pop(field)) is not None}
        board = None
        if arguments["backend"] == "loihi2":
            from p2s.runtime.lava import Board

            board = Board(**given)
        elif given:
            raise click.UsageError("the options for a board need --backend loihi2")
        command(**arguments, board=board)

    for option in reversed(_OPTIONS):
        with_board = option(with_board)
    return with_board
