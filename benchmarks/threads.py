"""Points to labels on several threads against one."""

from collections.abc import Iterator
from functools import partial

import p2s
from benchmarks import workloads
from benchmarks.measure import Goal, Row, compare

CASES = {
    workloads.STREAMNET: (256,),
    workloads.SMALL_SPIKENET: (64,),
    workloads.SMALL_P2SRESLNET: (64,),
    workloads.P2SRESLNET: (32,),
    workloads.SPIKENET: (1, 4),
}


def rows(threads: int) -> Iterator[Row]:
    goal = Goal("Two threads against one", 1.7, 1.9) if threads == 2 else Goal(f"{threads} threads")
    for workload in workloads.chosen(*CASES):
        program = workload.program()
        with p2s.Session(program, threads=threads) as many, p2s.Session(program, threads=1) as one:
            for batch in CASES[workload]:
                points, case = workloads.clouds(batch), f"{workload.title}, batch {batch}"
                peer = {"one thread": partial(one.run, points)}
                yield compare(goal, case, partial(many.run, points), peer, batch)
