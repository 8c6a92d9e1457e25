"""Points to labels against Lava's simulator, started already, and that simulator's lanes."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np

import p2s
from benchmarks import workloads
from benchmarks.measure import Goal, Row, against_fastest, race

AGAINST_LAVA = Goal("Against Lava's simulator", 200, 1000)
LANES = Goal("Lava back end against one row at a time", 20, 50)
_ROUNDS = 3
CASES = {  # clouds in a batch, and the lane counts tried: None is the back end's own choice
    workloads.STREAMNET: (4, (None, 256, 1024)),
    workloads.TINY_STREAMNET: (16, (None,)),
    workloads.ROBUST_STREAMNET: (4, (None,)),
    workloads.SMALL_SPIKENET: (1, (None,)),
    workloads.SMALL_P2SRESLNET: (1, (None,)),
}


def rows(threads: int) -> Iterator[Row]:
    for workload in workloads.chosen(*CASES):
        program, (batch, choices) = workload.program(), CASES[workload]
        points, many = workloads.clouds(batch), workloads.clouds(workload.batches[-1])
        with p2s.Session(program, threads=threads) as session:
            expected = session.run(points).scores
            calls = race({"p2s": partial(session.run, many)}, _ROUNDS)["p2s"]
        lava = {
            _name(lanes): _in_lava(program, points, expected, lanes, 1 + _ROUNDS)[1:]
            for lanes in choices
        }
        case = f"{workload.title}, Lava in batches of {batch}"
        yield against_fastest(AGAINST_LAVA, case, [s / len(many) for s in calls], lava)
        if workload is workloads.STREAMNET:  # one lane is too slow to run more than once
            pair = program, points[:2], expected[:2]
            ours, by_row = _in_lava(*pair, None, calls=2)[1:], _in_lava(*pair, 1, calls=1)
            case = f"{workload.title}, batch 2; one lane includes Lava's start"
            yield against_fastest(LANES, case, ours, {"one lane": by_row})


def _name(lanes: int | None) -> str:
    return f"Lava, {lanes or 'default'} lanes"


def _in_lava(
    program: p2s.Program, points: np.ndarray, expected: np.ndarray, lanes: int | None, calls: int
) -> list[float]:
    """Seconds a cloud for each call, on the wall clock. The first call also starts Lava."""
    seconds = []
    with p2s.Session(program, "lava", lanes=lanes) as session:
        for _ in range(calls):
            started = time.perf_counter()
            scores = session.run(points).scores
            seconds.append((time.perf_counter() - started) / len(points))
            np.testing.assert_allclose(scores, expected, atol=1e-4)
    return seconds
