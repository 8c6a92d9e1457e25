"""The command line, each call in a new process, with its kernels cached."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks import workloads
from benchmarks.measure import Goal, Row, against_fastest, compare, race, scratch

_IN_TORCH = """
import sys, numpy, torch
from p2s.models import load_model
model = load_model(sys.argv[1])
points = model.preprocessing.prepare(numpy.stack([numpy.load(name) for name in sys.argv[2:]]))
with torch.inference_mode():
    print([model.network(part).argmax(-1) for part in torch.from_numpy(points).split(16)])
"""


def python(*arguments: object) -> str:
    """What a Python process writes to standard error."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stderr


def rows(threads: int) -> Iterator[Row]:
    workload, files = workloads.STREAMNET, []
    for number, cloud in enumerate(workloads.clouds(256)):
        files.append(scratch() / f"cloud{number}.npy")
        np.save(files[-1], cloud)
    run = ("-m", "p2s", "run", "--threads", threads, workload.program_file())
    assert " torch\n" not in python("-X", "importtime", *run, files[0]), "p2s run imports torch"

    compile_it = ("-m", "p2s", "compile", workload.source, "-o", scratch() / "again.p2s")
    for case, limit, arguments, rounds in (
        ("`p2s --help`", 0.3, ("-m", "p2s", "--help"), 5),
        ("`p2s run`, one file, no torch import", 1.5, (*run, files[0]), 5),
        ("`p2s compile`, StreamNet", 20, compile_it, 1),
    ):
        seconds = race({"p2s": partial(python, *arguments)}, rounds)["p2s"]
        yield against_fastest(
            Goal("Start to finish", 1), case, seconds, {"limit": [limit] * rounds}
        )

    ours, peer = (
        partial(python, *each, *files) for each in (run, ("-c", _IN_TORCH, workload.source))
    )
    case = f"`p2s run`, StreamNet, {len(files):,} files"
    yield compare(Goal("Start to finish"), case, ours, {"a PyTorch script": peer}, rounds=3)
