"""The manual's page on targets. `python -m p2s.hw_profiles.manual > docs/targets.md` renews it."""

from collections.abc import Iterator
from typing import Any

from p2s.hw_profiles.loading import load_target, target_names
from p2s.hw_profiles.schema import Target, unit_of

CHIPS = ("loihi2", "loihi1")

INTRODUCTION = """\
# Targets

<!-- Made by `python -m p2s.hw_profiles.manual > docs/targets.md`. Edit the profiles, not this. -->

A target is a chip on a board: `p2s-compile MODEL --target NAME`. Its limits drive the quantiser,
the mapper and their messages, and its costs drive [the estimates](energy.md). A program keeps a
copy of its target. None of the figures was measured by this project.
"""

USAGE = """
Loihi 1 has no graded spikes, so the compiler writes membrane shortcuts out as direct synapses,
and leaves counts and every layer with graded input or output on the host, with that reason. Its
chip energy can therefore cover less of a network than Loihi 2's. Such programs run on the fast
engine and on Lava's simulator, but not on a board.

## Your own

`--target my.toml` reads a file of the tables below. Each figure needs its `value`, its `unit` as
given here, and a `source`. Costs may have a `low` and a `high`, which set the range of estimates.
With `extends`, a bundled name or another file, it needs only what differs:

```toml
extends = "oheo-gulch"
description = "The board in our lab"
link = "ethernet"

[energy]
static_w = { value = 1.78, low = 1.7, high = 1.9, unit = "W", source = "Its idle power in May" }
```

A new chip also states `lava`: whether `--backend loihi2` may run its programs. Its weight grid must
fit its `weight_bits`. Circuits use delays of up to 63 steps, and one that needs more than a chip's
`delay_max` is refused. `p2s calibrate` writes a complete file from a board's readings.
"""


def manual() -> str:
    lines = [INTRODUCTION, "| Target | Chips | Host link | What it is |", "|---|--:|---|---|"]
    for target in map(load_target, target_names()):
        cells = f"`{target.name}`", f"{target.board.chips:,}", target.link, target.description
        lines.append(_row(*cells))
    lines.append(USAGE.rstrip())
    for name in CHIPS:
        lines += _figures(load_target(name))
    return "\n".join(lines) + "\n"


def _figures(target: Target) -> Iterator[str]:
    yield f"\n## {target.name}"
    table = None
    for key, value, field in target.figures():
        heading, name = key.split(".")
        if heading != table:
            yield f"\n### [{(table := heading)}]\n"
            yield "| Key | Meaning | Value | Unit | Source |\n|---|---|--:|---|---|"
        known = target.provenance[key]
        text, ends = _number(value), (known.low, known.high)
        if ends != (None, None):
            text += f" ({'–'.join(_number(value if end is None else end) for end in ends)})"
        yield _row(f"`{name}`", field.description or "", text, unit_of(field), known.source)


def _number(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else f"{value:,.10g}"


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    print(manual(), end="")
