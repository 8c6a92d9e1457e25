"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from types import FrameType

import click

from p2s.errors import P2SError

_COMMANDS = {
    "compile": "compile:compile_model",
    "run": "run:run",
    "verify": "verify:verify",
    "profile": "profile:profile",
    "analyse": "analyse:analyse",
    "eval": "evaluate:evaluate",
    "train": "train:train",
    "init": "train:init",
    "calibrate": "profile:calibrate",
    "list": "info:list_names",
    "doctor": "info:doctor",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _command(cmd_name) if cmd_name in _COMMANDS else None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="p2s")
def p2s() -> None:
    """Spiking point-cloud networks from PyTorch to Intel Loihi."""


def main(arguments: Sequence[str] | None = None) -> None:
    _execute(p2s, "p2s", arguments)


def compile_main(arguments: Sequence[str] | None = None) -> None:
    _execute(_command("compile"), "p2s-compile", arguments)


def _command(name: str) -> click.Command:
    module, function = _COMMANDS[name].split(":")
    command: click.Command = getattr(import_module(f"p2s.cli.{module}"), function)
    command.name = name
    return command


class _Stopped(BaseException):
    """A signal, raised like Ctrl-C so that every `with` block cleans up."""


def _stop(number: int, frame: FrameType | None) -> None:
    raise _Stopped(number)


def _execute(command: click.Command, name: str, arguments: Sequence[str] | None) -> None:
    earlier = {number: signal.signal(number, _stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        command.main(arguments, name)
    except _Stopped as stop:
        _fail(f"stopped by {signal.Signals(stop.args[0]).name}", 128 + stop.args[0])
    except (P2SError, OSError) as error:
        _fail(str(error), 1)
    except MemoryError:
        _fail("out of memory", 1)
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _fail(message: str, status: int) -> None:
    click.echo(f"error: {' '.join(message.splitlines())}", err=True)
    sys.exit(status)
