"""The report itself. Its figures are one JSON record, from which text and page are drawn."""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from p2s.files import PathLike, replacing
from p2s.program.program import Program
from p2s.report.activity import ColouredCloud

if TYPE_CHECKING:
    from rich.console import Console

Record = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Report:
    """`core_loads`, by segment, and `clouds` are for the page's pictures."""

    program: Program
    figures: Record
    core_loads: dict[str, np.ndarray] = field(default_factory=dict)
    clouds: tuple[ColouredCloud, ...] = ()

    def record(self) -> Record:
        """Plain JSON values, in SI units. Costs and counts are for one cloud."""
        return deepcopy(self.figures)

    def show(self, console: "Console | None" = None) -> None:
        from p2s.report.terminal import show

        show(self.figures, console)

    def html(self) -> str:
        from p2s.report.page import render

        return render(self.program, self.figures, self.core_loads, self.clouds)

    def write_html(self, path: PathLike) -> None:
        page = self.html()
        with replacing(path) as scratch:
            scratch.write_text(page, encoding="utf-8", errors="backslashreplace")
