"""Reading a profile: a TOML file whose figures are `{ value, unit, source, low, high }` tables."""

import json
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from p2s.errors import TargetError
from p2s.files import PathLike, replacing
from p2s.hw_profiles.schema import Target, unit_of
from p2s.toml_files import Shelf

BUNDLED = Shelf("target", Path(__file__).parent, TargetError)


def target_names() -> list[str]:
    return BUNDLED.names()


def load_target(target: PathLike | Target) -> Target:
    """The profile with this bundled name, or in this file."""
    if isinstance(target, Target):
        return target
    record: dict[str, Any] = {"description": "", "provenance": {}}
    units: dict[str, str] = {}
    for path, document in BUNDLED.read(str(target)):
        _lay_over(record, units, path, document)
    try:
        loaded = Target.model_validate(record)
        loaded.at("low")  # the low end of a range must be a valid figure too
    except ValidationError as error:
        # A misspelt key is the cause of any that are missing.
        fault = min(error.errors(), key=lambda fault: fault["type"] == "missing")
        where = ".".join(map(str, fault["loc"])).removeprefix("provenance.")
        what = fault["msg"].removeprefix("Value error, ")
        raise TargetError(": ".join(filter(None, (str(target), where, what)))) from error
    for key, _, field in loaded.figures():
        if (given := units[key]) != (unit := unit_of(field)):
            raise TargetError(f'{target}: {key} has the unit "{given}"; give it in "{unit}"')
    return loaded


def save_target(target: Target, path: PathLike) -> None:
    """Write a profile that stands alone. It takes the name of its file."""

    def pairs(values: dict[str, Any]) -> list[str]:  # JSON's scalars are also TOML's
        return [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in values.items()]

    lines, table = pairs(target.model_dump(include={"description", "lava", "link"})), None
    for key, value, field in target.figures():
        heading, name = key.split(".")
        if heading != table:
            lines.append(f"\n[{(table := heading)}]")
        provenance = target.provenance[key].model_dump(exclude_none=True)
        entry = pairs({"value": value, "unit": unit_of(field), **provenance})
        lines.append(f"{name} = {{ {', '.join(entry)} }}")
    with replacing(path) as scratch:
        scratch.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _lay_over(
    record: dict[str, Any], units: dict[str, str], path: Path, document: dict[str, Any]
) -> None:
    """Add one file's figures, each taken apart into its value, unit and provenance."""
    record["name"] = path.stem
    for heading, entries in document.items():
        if isinstance(record.get(heading, entries), dict) != isinstance(entries, dict):
            raise TargetError(f"{path}: {heading} is not of the kind that docs/targets.md shows")
        if not isinstance(entries, dict):
            record[heading] = entries
            continue
        for name, entry in entries.items():
            key = f"{heading}.{name}"
            if not isinstance(entry, dict) or "value" not in entry:
                raise TargetError(f"{path}: write {key} as {{ value = …, unit = …, source = … }}")
            record.setdefault(heading, {})[name] = entry.pop("value")
            units[key] = entry.pop("unit", "")
            record["provenance"][key] = entry
