"""Where the outcomes of `p2s run` go: a line each, a table of them all, or a file each."""

import csv
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from p2s.errors import OutputError
from p2s.files import replacing
from p2s.pointcloud.write import LABEL_FORMATS, write_array, write_labels
from p2s.program.program import Program
from p2s.runtime.jobs import Outcome
from p2s.text import printable

Record = dict[str, Any]
TABLE_FORMATS = ("csv", "jsonl", "ndjson", "json")
_LIKE_SOURCE = {".bin": "label", ".las": "las", ".laz": "laz", ".npy": "npy"}


def describe(outcome: Outcome, program: Program) -> Record:
    record: Record = {"file": str(outcome.path)}
    if outcome.index is not None:
        record["index"] = outcome.index
    values = outcome.values
    if program.task != "tensor":
        record |= {"points_read": outcome.points_read, "points_dropped": outcome.points_dropped}
        record["triangles"] = outcome.triangles
    if program.task == "classify":
        probability = 1 / np.exp(values - values.max()).sum()
        record |= {"label": program.classes[values.argmax()], "probability": float(probability)}
    if program.task == "segment":
        counts = np.bincount(values, minlength=len(program.classes)).tolist()
        record["points_by_class"] = dict(zip(program.classes, counts, strict=True))
    else:
        record["scores"] = values.tolist()
    return record | {"spikes": outcome.spikes}


def sentence(outcome: Outcome, record: Record) -> str:
    notes = []
    if "label" in record:
        verdict = f"{record['label']} ({record['probability']:.0%})"
    elif "points_by_class" in record:
        ranked = sorted(record["points_by_class"].items(), key=lambda item: -item[1])[:5]
        verdict = ", ".join(f"{name} {n / outcome.points_read:.0%}" for name, n in ranked if n)
    else:
        verdict = f"output of shape {list(outcome.values.shape)}"
    if outcome.triangles:
        notes.append(f"{outcome.points_read:,} vertices, {outcome.triangles:,} triangles")
    elif outcome.points_read:
        notes.append(f"{outcome.points_read:,} points")
    if outcome.points_dropped:
        notes.append(f"{outcome.points_dropped:,} dropped as not finite")
    notes.append(f"{outcome.spikes:,} spikes")
    if "output" in record:
        notes.append(f"written to {record['output']}")
    return printable(f"{outcome.name}: {verdict}; {', '.join(notes)}")


@contextmanager
def table(path: Path, program: Program) -> Iterator[Callable[[Record], None]]:
    """Add records to a CSV or JSON Lines file, which replaces `path` when the block succeeds."""
    with (
        replacing(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        rows = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        headed = False

        def add_row(record: Record) -> None:
            nonlocal headed
            cells = _cells(record, program)
            if not headed:
                rows.writerow(map(_inert, cells))
                headed = True
            rows.writerow(cells.values())

        def add_line(record: Record) -> None:
            file.write(json.dumps(record) + "\n")

        yield add_row if path.suffix.lower() == ".csv" else add_line


def _cells(record: Record, program: Program) -> Record:
    """A record as one flat row, in which no text can pass for a formula."""
    cells = {"file": _inert(record["file"], "./"), "index": record.get("index", 0)}
    for key, value in record.items():
        if key == "scores":
            scores = np.ravel(value).tolist()
            names = program.classes if program.task == "classify" else range(len(scores))
            cells |= {f"score_{name}": score for name, score in zip(names, scores, strict=True)}
        elif key == "points_by_class":
            cells |= {f"points_{name}": count for name, count in value.items()}
        elif key not in cells:
            cells[key] = _inert(value) if isinstance(value, str) else value
    return cells


def _inert(text: str, guard: str = "'") -> str:
    risky = text[:1].isspace() or text.startswith(tuple("=+-@＝＋－＠"))
    return guard + text if risky else text


class ResultFiles:
    """Writes each cloud's labels, or each tensor's output, to `output` or to a file inside it.

    `inputs` gives each input file its path below the folder that it was found in.
    """

    def __init__(
        self, output: Path, program: Program, inputs: dict[Path, Path], format: str | None
    ) -> None:
        self.output, self.program, self.inputs = output, program, inputs
        formats = LABEL_FORMATS if program.task == "segment" else ("npy",)
        self.format = format if program.task == "segment" else "npy"
        self.single = bool(output.suffix) and not output.is_dir()
        self._taken = {path.resolve() for path in inputs}
        if self.single and output.suffix[1:].lower() not in formats:
            raise refusal(output, [*formats, *TABLE_FORMATS], ", or a folder")
        if self.single and len(inputs) > 1:
            raise OutputError(f"{output} is one file, for {len(inputs):,} inputs; name a folder")

    def clash(self, outcome: Outcome) -> str | None:
        """Why this outcome must not be written, if it must not."""
        if (target := self._target(outcome)).resolve() not in self._taken:
            return None
        return (
            f"{outcome.name}: {target} is an input, or holds another result of this run; "
            "choose another folder for -o, or rename the file"
        )

    def write(self, outcome: Outcome) -> Path:
        target = self._target(outcome)
        self._taken.add(target.resolve())
        target.parent.mkdir(parents=True, exist_ok=True)
        if outcome.cloud is None:
            with replacing(target) as scratch:
                write_array(scratch, outcome.values)
        else:
            write_labels(target, outcome.cloud, outcome.values, self.program.classes, outcome.path)
        return target

    def _target(self, outcome: Outcome) -> Path:
        if self.single and outcome.index is not None:
            raise OutputError(f"{outcome.path} holds several clouds; name a folder for -o")
        if self.single:
            return self.output
        inside = self.inputs[Path(outcome.path)]
        format = self.format or _LIKE_SOURCE.get(inside.suffix.lower(), "ply")
        stem = "stdin" if inside.name == "-" else inside.stem
        number = "" if outcome.index is None else f"-{outcome.index}"
        return self.output / inside.with_name(f"{stem}{number}.{format}")


def refusal(output: Path, formats: Sequence[str], more: str = "") -> OutputError:
    return OutputError(
        f"cannot write this program's results to {output}; use .{', .'.join(formats)}{more}"
    )
