"""`p2s verify`."""

import time
from contextlib import closing
from dataclasses import asdict
from itertools import islice
from typing import TYPE_CHECKING

import click

from p2s.cli.board import board_options
from p2s.cli.common import emit, json_option, open_program, progress
from p2s.cli.input_options import up_option
from p2s.errors import BackendError, ProgramError
from p2s.text import printable

if TYPE_CHECKING:
    from p2s.program.program import Program
    from p2s.runtime.lava import Board
    from p2s.runtime.lava.circuit_backend import CircuitBackend

ORACLES = {"lava": "Lava's fixed-point CPU models", "loihi2": "the board"}


@click.command()
@click.argument("program_file", metavar="PROGRAM")
@click.argument("files", nargs=-1, metavar="[FILE]...")
@click.option("--backend", type=click.Choice(list(ORACLES)), default="lava", show_default=True)
@click.option(
    "--lanes",
    type=click.Choice(["mapped", "fastest"]),
    default="mapped",
    show_default=True,
    help="Simulate the circuits that a board would get, or their quickest equals.",
)
@click.option("--limit", type=click.IntRange(min=1), help="Stop after this many clouds.")
@click.option("--category", help="For a part segmenter: what the objects are.")
@up_option
@board_options
@json_option
def verify(
    program_file: str,
    files: tuple[str, ...],
    backend: str,
    lanes: str,
    limit: int | None,
    category: str | None,
    up: str | None,
    board: "Board | None",
    as_json: bool,
) -> None:
    """Compare the fast engine with Lava, in every layer and step.

    Without files, it uses generated shapes. The exit status is 1 if any value differs.
    """
    from p2s.runtime import verify as checks
    from p2s.runtime.samples import given_samples

    program, started = open_program(program_file), time.perf_counter()
    if not program.chip_stages:
        raise ProgramError(f"{program.name} runs on the host alone, so Lava has nothing to verify")
    given = given_samples(program, files, up, category)
    samples = checks.traced(program, given) if files else checks.generated(program)
    with closing(_open(backend, program, lanes, board)) as oracle, progress() as bars:
        tracked = bars.track(islice(samples, limit), description="Verifying")
        result = checks.verify(program, tracked, oracle)
    if as_json:
        emit(
            {
                "identical": result.difference is None,
                "checked_against": ORACLES[backend],
                "samples": result.samples,
                "layers": len(result.layers),
                "values": result.values,
                "spikes": result.spikes,
                "silent_layers": result.silent_layers,
                "lanes": oracle.lanes,
                "seconds": time.perf_counter() - started,
                "sample": result.sample,
                "difference": asdict(result.difference) if result.difference else None,
            }
        )
    if result.difference:
        raise BackendError(
            f"{result.sample}: the result of {ORACLES[backend]} differs from the fast engine's "
            f"in {result.difference}"
        )
    if not as_json:
        click.echo(
            f"The fast engine agrees with {ORACLES[backend]}: {result.samples:,} sample(s), "
            f"{len(result.layers):,} layer(s), {result.values:,} values, {result.spikes:,} spikes, "
            "none different."
        )
        if result.silent_layers:
            click.echo(printable(f"Silent on these samples: {', '.join(result.silent_layers)}"))


def _open(backend: str, program: "Program", lanes: str, board: "Board | None") -> "CircuitBackend":
    from p2s.runtime.lava import LavaBackend, Loihi2Backend

    if backend == "loihi2":
        return Loihi2Backend(program, board)
    mapped = {stage.segment.name: stage.lanes for stage in program.chip_stages}
    return LavaBackend(mapped if lanes == "mapped" else None)
