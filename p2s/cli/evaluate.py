"""`p2s eval`: a model's or a program's scores on a data set."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from p2s.cli.common import emit, json_option, open_program, progress
from p2s.cli.input_options import open_session, session_options, up_option
from p2s.errors import ModelError
from p2s.text import printable

_NOT_HELD_OUT = (
    "NOT A TEST SCORE if the model was trained on this folder: it has no test split, so every "
    "sample was scored. Keep test samples in a folder of their own."
)
_TITLES = {
    "overall_accuracy": "overall accuracy",
    "mean_class_accuracy": "mean class accuracy",
    "miou": "mIoU",
    "instance_miou": "instance mIoU",
    "category_miou": "category mIoU",
    "instance_miou_all_parts": "instance mIoU, over all parts",
    "category_miou_all_parts": "category mIoU, over all parts",
}


@click.command()
@click.argument("source", metavar="MODEL|PROGRAM")
@click.argument("folder", metavar="DATA_DIR")
@click.option("--limit", type=click.IntRange(1), help="Score this many, from across the classes.")
@up_option
@session_options
@json_option
def evaluate(
    source: str, folder: str, limit: int | None, up: str | None, as_json: bool, **options: Any
) -> None:
    """Score a model or a program on a data set's test split.

    A model runs in float, on a GPU if there is one. A program runs in the chip's integers. Under
    torchrun, the processes share the samples.
    """
    from p2s.training import evaluate as scoring
    from p2s.training.datasets import open_dataset

    dataset, compiled = open_dataset(folder, up=up or "z"), _is_program(source)
    with ExitStack() as stack:
        group = None
        if not compiled or "WORLD_SIZE" in os.environ:
            from p2s.training.processes import join

            group = stack.enter_context(join())
        if compiled:
            session = stack.enter_context(open_session(open_program(source), **options))
            scorer = scoring.Scorer.of_session(session)
        else:
            model = _load_model(source, options["backend"], options["threads"])
            scorer = scoring.Scorer.of_model(model, group.device if group else "cpu")
        if group and group.rank:
            scoring.evaluate(scorer, dataset, limit, group)
            return
        with progress() as bars:
            bar = bars.add_task("Scoring", total=1)
            record = scoring.evaluate(
                scorer, dataset, limit, group, lambda share: bars.advance(bar, share)
            )
    record["arithmetic"] = "integer" if compiled else "float"
    if as_json:
        emit(record)
    else:
        _show(record)
    if not record["held_out"]:
        click.echo(_NOT_HELD_OUT, err=as_json)


def _is_program(source: str) -> bool:
    import h5py

    return Path(source).suffix.lower() == ".p2s" or h5py.is_hdf5(source)


def _load_model(source: str, backend: str, threads: int | None) -> Any:
    import torch

    from p2s.models.checkpoint import load_model

    if backend != "fast":
        raise ModelError(f"--backend {backend} runs programs; compile first: p2s-compile {source}")
    if threads:
        torch.set_num_threads(threads)
    return load_model(source)


def _show(record: dict[str, Any]) -> None:
    lines = [
        f"{record['model']} ({record['arithmetic']}) on {record['dataset']}: "
        f"{record['samples']:,} of its samples, from {record['split']}",
        *(f"  {title:<30}{record[key]:7.2%}" for key, title in _TITLES.items() if key in record),
        f"  {'clouds a second':<30}{record['clouds_per_second']:,.1f}",
    ]
    if record["unknown_classes"]:
        lines.append(
            f"Left out, as the model lacks their classes: {record['skipped_samples']:,} samples; "
            + ", ".join(record["unknown_classes"])
        )
    for line in lines:
        click.echo(printable(line))
