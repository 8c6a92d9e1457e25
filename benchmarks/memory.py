"""The peak resident memory of a process that loads a network and labels a batch. Linux only."""

import re
from collections.abc import Iterator

import numpy as np

from benchmarks import workloads
from benchmarks.commands import python
from benchmarks.measure import Goal, Row, scratch

CASES = {workloads.STREAMNET: 256, workloads.SPIKENET: 2, workloads.P2SRESLNET: 32}

_START = "import sys, numpy, p2s; points = numpy.load(sys.argv[1]); threads = int(sys.argv[3])\n"
_IN_SESSION = "p2s.Session(p2s.load(sys.argv[2]), threads=threads).run(points)\n"
_IN_TORCH = """
import torch
from p2s.models import load_model
model = load_model(sys.argv[2])
with torch.inference_mode():
    for part in torch.from_numpy(model.preprocessing.prepare(points)).split(int(sys.argv[4])):
        model.network(part)
"""
_REPORT = "print(open('/proc/self/status').read(), file=sys.stderr)"


def rows(threads: int) -> Iterator[Row]:
    points, checkpoint = scratch() / "points.npy", scratch() / "model.pt"
    for workload in workloads.chosen(*CASES):
        np.save(points, workloads.clouds(CASES[workload]))
        workload.model().save(checkpoint)
        contenders = {
            "p2s": (_IN_SESSION, workload.program_file()),
            "onnxruntime": (_IN_SESSION, workload.onnx_file()),
            "PyTorch": (_IN_TORCH, checkpoint),
        }
        peaks = {}
        for name, (script, network) in contenders.items():
            arguments = (points, network, threads, workload.chunk * threads)
            status = python("-c", _START + script + _REPORT, *arguments)
            peaks[name] = int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) * 1024 / 1e6
        ours = peaks.pop("p2s")
        listed = ", ".join(f"{name} {peaks[name]:,.0f} MB" for name in sorted(peaks, key=peaks.get))
        case = f"{workload.title}, batch {CASES[workload]}"
        yield Row(
            Goal("Peak memory"), case, f"{ours:,.0f} MB", listed, (min(peaks.values()) / ours,)
        )
