"""Timing contenders against each other, and the rows of the table that results.

A section of the benchmark is a module with a generator `rows(threads)`.
"""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

Call = Callable[[], object]

clock = time.perf_counter
"""`--cpu-time` replaces this, for tuning on a busy machine."""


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
        return "floor met" if ratio >= self.floor else "**missed**"


@dataclass(frozen=True)
class Row:
    """`ratios` has one entry for each round: above 1, p2s is ahead."""

    goal: Goal
    case: str
    ours: str
    peers: str
    ratios: tuple[float, ...]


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
