"""The options that name a Loihi 2 board, for each command that can use one."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

_OPTIONS = {
    "partition": click.option("--partition", help="loihi2: the SLURM partition."),
    "name": click.option("--board", "board_name", help="loihi2: the board's name in SLURM."),
    "host": click.option("--host", help="loihi2: the address of the board's Ethernet host."),
    "chips": click.option(
        "--board-chips",
        type=click.IntRange(min=1),
        help="loihi2: the chips on the board, so that idle ones are left out of measured power.",
    ),
    "time_limit_s": click.option(
        "--board-timeout",
        type=click.FloatRange(min=0, max=86400, min_open=True),
        help="loihi2: the seconds that the board may stay silent.  [default: 600]",
    ),
}
_ARGUMENTS = ("partition", "board_name", "host", "board_chips", "board_timeout")


def board_options(command: Callable[..., None]) -> Callable[..., None]:
    """Hand `command` one `board`: a `Board` with `--backend loihi2`, and otherwise None."""

    @wraps(command)
    def with_board(**arguments: Any) -> None:
        values = zip(_OPTIONS, [arguments.pop(name) for name in _ARGUMENTS], strict=True)
        given = {setting: value for setting, value in values if value is not None}
        board = None
        if arguments["backend"] == "loihi2":
            from p2s.runtime.lava import Board

            board = Board(**given)
        elif given:
            raise click.UsageError("the options for a board need --backend loihi2")
        command(**arguments, board=board)

    for option in reversed(_OPTIONS.values()):
        with_board = option(with_board)
    return with_board
