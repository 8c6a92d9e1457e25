"""Timing contenders against each other, and the rows of the table that results.

A section of the benchmark is a module with a generator `rows(threads)`.
"""

import importlib
import os
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

Call = Callable[[], object]

clock = time.perf_counter
"""`--cpu-time` replaces this, for tuning on a busy machine."""

SCRATCH, ONLY = "P2S_BENCHMARK_SCRATCH", "P2S_BENCHMARK_ONLY"
HEADER = (
    "| Path | Case | p2s | Peers, best first | Ratio (range) | Floor, goal | Verdict |\n"
    "|---|---|---|---|---|---|---|"
)


def scratch() -> Path:
    """The folder that all sections of a run share."""
    return Path(os.environ[SCRATCH])


@dataclass(frozen=True)
class Goal:
    """A line of the speed targets: the least acceptable ratio, and the one hoped for."""

    path: str
    floor: float | None = None
    goal: float | None = None

    def verdict(self, ratio: float) -> str:
        if self.floor is None:
            return ""
        if self.goal is not None and ratio >= self.goal:
            return "goal met"
        if self.goal is None and ratio >= self.floor:
            return "met"
        return "floor met" if ratio >= self.floor else "**missed**"


@dataclass(frozen=True)
class Row:
    """`ratios` has one entry for each round: above 1, p2s is ahead."""

    goal: Goal
    case: str
    ours: str
    peers: str
    ratios: tuple[float, ...]

    def markdown(self) -> str:
        goal, median = self.goal, statistics.median(self.ratios)
        ratio = f"**{figure(median)}×**"
        if len(self.ratios) > 1:
            ratio += f" ({figure(min(self.ratios))}–{figure(max(self.ratios))})"
        targets = ", ".join(f"{each:,g}×" for each in (goal.floor, goal.goal) if each is not None)
        cells = (goal.path, self.case, self.ours, self.peers, ratio, targets, goal.verdict(median))
        return f"| {' | '.join(cells)} |"


def run_section(section: str, threads: int, cpu_time: bool) -> list[str]:
    """The section's lines of the table, which are also printed as they come."""
    global clock
    if cpu_time:
        clock = _processor_time
    lines = []
    for row in importlib.import_module(f"benchmarks.{section}").rows(threads):
        lines.append(row.markdown())
        print(lines[-1], flush=True)
    return lines


def _processor_time() -> float:
    """Of this process, and of the children that have ended."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def race(
    contenders: Mapping[str, Call], rounds: int = 5, least_seconds: float = 0.1
) -> dict[str, list[float]]:
    """Seconds a call, in each round. After one call to warm up, contenders take turns."""
    for call in contenders.values():
        call()
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            calls, started = 0, clock()
            while not calls or clock() - started < least_seconds:
                call()
                calls += 1
            seconds[name].append((clock() - started) / calls)
    return seconds


def compare(
    goal: Goal, case: str, ours: Call, peers: Mapping[str, Call], items: int = 1, rounds: int = 5
) -> Row:
    """Race `ours` against `peers`. Times are shown for one of the `items` that a call handles."""
    seconds = race({"p2s": ours, **peers}, rounds)
    each = {name: [value / items for value in values] for name, values in seconds.items()}
    return against_fastest(goal, case, each.pop("p2s"), each)


def against_fastest(
    goal: Goal, case: str, ours: list[float], peers: Mapping[str, list[float]]
) -> Row:
    """The row for times, in seconds for each round, that were taken already."""
    ranked = sorted(peers, key=lambda name: statistics.median(peers[name]))
    listed = ", ".join(f"{name} {duration(peers[name])}" for name in ranked)
    ratios = (theirs / own for theirs, own in zip(peers[ranked[0]], ours, strict=True))
    return Row(goal, case, duration(ours), listed, tuple(ratios))


def duration(seconds: list[float]) -> str:
    median = statistics.median(seconds)
    unit, size = ("s", 1.0) if median >= 1 else ("ms", 1e-3) if median >= 1e-3 else ("µs", 1e-6)
    return f"{figure(median / size)} {unit}"


def figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"
