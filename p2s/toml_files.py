"""TOML files that are bundled under a name, and that may extend one another."""

import sys
from pathlib import Path
from typing import Any, NamedTuple

from p2s.errors import P2SError

if sys.version_info >= (3, 11):
    from tomllib import loads
else:
    from tomli import loads

__all__ = ["Shelf", "loads"]


class Shelf(NamedTuple):
    """The bundled files of one `kind`, such as "target". Faults are raised as `error`."""

    kind: str
    folder: Path
    error: type[P2SError]

    def names(self) -> list[str]:
        return sorted(path.stem for path in self.folder.glob("*.toml"))

    def read(self, name: str) -> list[tuple[Path, dict[str, Any]]]:
        """The file of this name or path, after all those that it `extends`."""
        files: list[tuple[Path, dict[str, Any]]] = []
        path = self._locate(name, Path())
        while all(not path.samefile(child) for child, _ in files):
            try:
                document = loads(path.read_text(encoding="utf-8"))
            except (OSError, ValueError) as error:
                raise self.error(f"cannot read the {self.kind} {path}: {error}") from error
            files.insert(0, (path, document))
            if "extends" not in document:
                return files
            path = self._locate(str(document.pop("extends")), path.parent)
        raise self.error(f"{path}: extends itself")

    def _locate(self, name: str, beside: Path) -> Path:
        path = self.folder / f"{name}.toml" if name in self.names() else beside / name
        if not path.is_file():
            raise self.error(
                f"no {self.kind} {name}: give a TOML file, or a name that `p2s list` shows"
            )
        return path
