"""What a run keeps beside its model: a CSV log, and the state from which it can resume."""

import csv
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from p2s.errors import ModelError
from p2s.files import PathLike, replacing
from p2s.models.checkpoint import read_record, write_record

FORMAT = "p2s training state"


@dataclass
class State:
    """A run between two epochs. `rows` has one entry for each epoch that is done."""

    rows: list[dict[str, Any]] = field(default_factory=list)
    weights: dict[str, Any] = field(default_factory=dict)
    optimiser: dict[int, Any] = field(default_factory=dict)
    best_weights: dict[str, Any] = field(default_factory=dict)
    best_epoch: int = 0


class RunFiles:
    """`identity` holds all that must stay the same for a run to continue exactly."""

    def __init__(self, output: PathLike, identity: dict[str, Any]) -> None:
        self.output, self.identity = Path(output), identity
        self.state_path, self.log_path = Path(f"{output}.resume"), Path(f"{output}.csv")

    def load(self, resume: bool) -> State:
        if not self.state_path.exists():
            if resume and self.output.exists():
                raise ModelError(
                    f"{self.output} is finished, so there is nothing to resume; "
                    "choose another output, or leave out --resume to replace it"
                )
            return State()
        if not resume:
            raise ModelError(
                f"{self.state_path} holds an unfinished run; pass --resume, "
                "or delete it to start anew"
            )
        record = read_record(self.state_path, FORMAT)
        for key, value in self.identity.items():
            if (earlier := record["identity"].get(key)) != value:
                raise ModelError(
                    f"cannot resume {self.state_path}: {key} was {earlier!r} and is now {value!r}; "
                    "set it back, or delete the file to start anew"
                )
        return State(**record["state"])

    def save(self, state: State) -> None:
        write_record(self.state_path, FORMAT, {"identity": self.identity, "state": vars(state)})
        self._write_log(state.rows)

    def finish(self, state: State) -> None:
        self._write_log(state.rows)
        self.state_path.unlink(missing_ok=True)

    def _write_log(self, rows: list[dict[str, Any]]) -> None:
        with replacing(self.log_path) as scratch, scratch.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]) if rows else ["epoch"])
            writer.writeheader()
            writer.writerows(rows)
