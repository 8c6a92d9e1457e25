"""A long stream, and Lava opened again and again, must leave nothing behind. It exits 1 if not.

python -m benchmarks.soak [--model MODEL] [--clouds 100000] [--openings 50]
"""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

import p2s
from p2s.pointcloud.shapes import sample_shapes
from p2s.program.program import Program

MEMORY_SLACK = 20e6


class Usage(NamedTuple):
    memory: int
    descriptors: int
    threads: int
    children: int
    shared_blocks: int

    @classmethod
    def now(cls) -> "Usage":
        own = psutil.Process()
        shared = len(list(Path("/dev/shm").iterdir()))
        children = len(own.children(recursive=True))
        return cls(own.memory_info().rss, own.num_fds(), own.num_threads(), children, shared)


def long_stream(program: Program, count: int) -> Iterator[tuple[int, Usage]]:
    """Clouds of changing sizes, each a new array, as a sensor would give them."""
    shapes, random = list(sample_shapes(3000).values()), np.random.default_rng(0)
    clouds = (shapes[n % len(shapes)][: random.integers(500, 3000)] + n for n in range(count))
    with p2s.Session(program) as session:
        for done, _ in enumerate(session.stream(clouds), 1):
            if done in (count // 10, count // 2, count):
                yield done, Usage.now()


def lava_openings(count: int) -> Iterator[tuple[int, Usage]]:
    """A small network, since it is starting and stopping that leaks."""
    import torch

    from p2s.models import IF

    torch.manual_seed(0)
    layers = [IF(), torch.nn.Linear(8, 8), IF(0.2), torch.nn.Linear(8, 4), IF(0.2)]
    example = 2 * torch.rand(4, 1, 8)
    program = p2s.compile(torch.nn.Sequential(*layers), example=(example,))
    assert program.chip_stages
    for done in range(1, count + 1):
        with p2s.Session(program, "lava") as session:
            session.run(example.numpy())
        if done in (1, count // 2, count):
            yield done, Usage.now()


def stays_flat(what: str, readings: Iterator[tuple[int, Usage]]) -> bool:
    started, seen = time.perf_counter(), []
    for done, usage in readings:
        seconds, counts = time.perf_counter() - started, " | ".join(map(str, usage[1:]))
        print(f"| {done:,} {what} | {seconds:.0f} s | {usage.memory / 1e6:.0f} MB | {counts} |")
        seen.append(usage._replace(memory=usage.memory + int(MEMORY_SLACK) * (not seen)))
    return all(last <= first for first, last in zip(seen[0], seen[-1], strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="streamnet-modelnet40")
    parser.add_argument("--clouds", type=int, default=100_000)
    parser.add_argument("--openings", type=int, default=50)
    options = parser.parse_args()
    print("| After | Time | Memory | Descriptors | Threads | Child processes | Shared blocks |")
    print("|---|---|---|---|---|---|---|")
    stream = stays_flat("clouds", long_stream(p2s.compile(options.model), options.clouds))
    lava = stays_flat("Lava sessions", lava_openings(options.openings))
    sys.exit(not (stream and lava))


if __name__ == "__main__":
    main()
