"""Reading a profile: a TOML file whose figures are `{ value, unit, source, low, high }` tables."""

import json
import sys
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from p2s.errors import TargetError
from p2s.files import PathLike, replacing
from p2s.hw_profiles.schema import Target, unit_of

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

BUNDLED = Path(__file__).parent


def target_names() -> list[str]:
    return sorted(path.stem for path in BUNDLED.glob("*.toml"))


def load_target(target: PathLike | Target) -> Target:
    """The profile with this bundled name, or in this file."""
    if isinstance(target, Target):
        return target
    record, units = _read(_locate(str(target), Path()), ())
    try:
        loaded = Target.model_validate(record)
        loaded.at("low")  # the low end of a range must be a valid figure too
    except ValidationError as error:
        fault = error.errors()[0]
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


def _locate(name: str, folder: Path) -> Path:
    if name in target_names():
        return BUNDLED / f"{name}.toml"
    if not (folder / name).is_file():
        raise TargetError(
            f"no target {name}: give a TOML file or one of {', '.join(target_names())}"
        )
    return folder / name


def _read(path: Path, children: tuple[Path, ...]) -> tuple[dict[str, Any], dict[str, str]]:
    """The file laid over the one that it `extends`, and the unit of each figure."""
    if path.resolve() in children:
        raise TargetError(f"{path}: extends itself")
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise TargetError(f"cannot read the target {path}: {error}") from error
    record: dict[str, Any] = {"description": "", "provenance": {}}
    units: dict[str, str] = {}
    if "extends" in document:
        parent = _locate(str(document.pop("extends")), path.parent)
        record, units = _read(parent, (*children, path.resolve()))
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
    return record, units
