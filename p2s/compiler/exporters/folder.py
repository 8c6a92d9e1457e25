"""A folder of exported files, with an index that says how each is fed and what is missing."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from p2s.errors import CompileError, OutputError
from p2s.files import PathLike, replacing


class LeftOut(NamedTuple):
    segment: str
    layer: str
    reason: str


class Piece(NamedTuple):
    """One file: its entry in the index, and what writes it."""

    entry: dict[str, Any]
    write: Callable[[Path], None]


@dataclass(frozen=True)
class Export:
    """`files` holds the index's entries, each with the `file` that it describes."""

    index: Path
    files: list[dict[str, Any]]
    left_out: list[LeftOut]

    def record(self) -> dict[str, Any]:
        return {"files": self.files, "left_out": [each._asdict() for each in self.left_out]}


def write_folder(
    folder: PathLike, format: str, pieces: Sequence[Piece], left_out: list[LeftOut]
) -> Export:
    """The files are numbered, since a layer's name is the user's text and no file name."""
    if not pieces:
        why = f"{left_out[0].layer}: {left_out[0].reason}" if left_out else "it has no chip layers"
        raise CompileError(f"no part of the program can be written as .{format}: {why}")
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(f"cannot make the folder {folder}: {error.strerror}") from error
    export = Export(Path(folder, f"{format}.json"), [], left_out)
    for number, piece in enumerate(pieces, start=1):
        name = f"part{number}.{format}"
        with replacing(Path(folder, name)) as scratch:
            piece.write(scratch)
        export.files.append({"file": name, **piece.entry})
    with replacing(export.index) as scratch:
        scratch.write_text(json.dumps(export.record(), indent=2) + "\n")
    return export
