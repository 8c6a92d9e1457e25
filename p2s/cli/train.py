"""`p2s train` and `p2s init`."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from p2s.cli.common import check_outputs, emit, json_option, progress
from p2s.errors import ModelError, OutputError

if TYPE_CHECKING:
    from p2s.models.checkpoint import Model
    from p2s.training.trainer import Watcher

LINE_SECONDS = 5.0
"""Quick epochs do not each get a line; the log file has them all."""

DEFAULT_OUTPUT = "model.pt"


def _output_or_default(context: click.Context, option: click.Parameter, output: str | None) -> str:
    """A model may hold days of training, so only one that is named is replaced."""
    if output is None and Path(DEFAULT_OUTPUT).exists():
        raise OutputError(f"{DEFAULT_OUTPUT} exists; name a file to write or replace with -o")
    return DEFAULT_OUTPUT if output is None else output


output_option = click.option(
    "-o", "--output", type=click.Path(dir_okay=False), callback=_output_or_default,
    help=f"The model file to write.  [default: {DEFAULT_OUTPUT}, unless it exists]",
)  # fmt: skip
set_option = click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE",
    help="Change a setting of the recipe, as in training.epochs=5.",
)  # fmt: skip


@click.command()
@click.argument("recipe")
@click.argument("data_dir")
@output_option
@set_option
@click.option("--resume", is_flag=True, help="Continue the unfinished run of this output, if any.")
@click.option("--device", default="auto", show_default=True, help="auto, cpu, cuda or cuda:N.")
@json_option
def train(
    recipe: str,
    data_dir: str,
    output: str,
    overrides: tuple[str, ...],
    resume: bool,
    device: str,
    as_json: bool,
) -> None:
    """Train RECIPE, a TOML file or a bundled name, on the data set in DATA_DIR.

    Under torchrun the processes share each batch.
    """
    from p2s.training.recipe import load_recipe

    settings = load_recipe(recipe, overrides)
    check_outputs([Path(output)], [recipe, *settings.training.teachers])

    import torch

    from p2s.training import trainer

    try:
        with _watching() as watch:
            model = trainer.train(
                settings, data_dir, output, resume=resume, device=device, watch=watch
            )
    except torch.OutOfMemoryError as error:
        raise ModelError("the GPU is out of memory; lower training.batch") from error
    if os.environ.get("RANK", "0") == "0":
        _show(model, output, as_json)


@click.command()
@click.argument("recipe")
@output_option
@set_option
@json_option
def init(recipe: str, output: str, overrides: tuple[str, ...], as_json: bool) -> None:
    """Write RECIPE's network untrained, to see whether it fits a chip before training it."""
    from p2s.training.recipe import load_recipe

    settings = load_recipe(recipe, overrides)
    check_outputs([Path(output)], [recipe])

    from p2s.training.starting import untrained_model

    model = untrained_model(settings)
    model.save(output)
    _show(model, output, as_json)


@contextmanager
def _watching() -> Iterator["Watcher"]:
    with progress() as bars:
        task = bars.add_task("training", total=None, visible=False)
        shown: dict[str, Any] = {}
        shown_at = -LINE_SECONDS

        def watch(done: int, total: int, row: dict[str, Any]) -> None:
            nonlocal shown, shown_at
            bars.update(task, completed=done, total=total, visible=True)
            if row and row is not shown and time.monotonic() - shown_at >= LINE_SECONDS:
                line = f"epoch {row['epoch']}: loss {row['loss']:.3f}{_validation(row)}"
                bars.console.print(line, highlight=False, soft_wrap=True)
                shown, shown_at = row, time.monotonic()

        yield watch


def _validation(record: dict[str, Any]) -> str:
    """The first validation metric, which is the one that ranks models."""
    for key, value in record.items():
        if key.startswith("validation_"):
            return f", {key.replace('_', ' ')} {value:.1%}"
    return ""


def _show(model: "Model", output: str, as_json: bool) -> None:
    facts = {key: value for key, value in model.history.items() if key != "recipe"}
    if as_json:
        emit(
            {
                "model": output,
                "parameters": model.parameters,
                "classes": len(model.classes),
                **facts,
            }
        )
        return
    state = "untrained"
    if facts.get("epochs"):
        state = f"epoch {facts['kept_epoch']} of {facts['epochs']}{_validation(facts)}"
    click.echo(f"wrote {output}: {model.parameters:,} parameters, {state}")
