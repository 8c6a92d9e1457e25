"""Small programs for the tests of the Lava back ends, and a look at what those leave behind."""

import json
import time
from pathlib import Path

import numpy as np
import psutil
from random_graphs import Case, random_inputs, weights

from p2s.hw_profiles import load_target
from p2s.program.crossing import Layout, Receive, Send
from p2s.program.graph import Fire, Input, Pool, Segment, Sum, Synapse
from p2s.program.program import ChipStage, Program, Tensor


def chain_case(name="chain", rows=8, width=4, steps=2):
    """Spikes → neurons → OR of pairs → signed sums: as few processes as show each kind of port."""
    rng = np.random.default_rng(0)

    def dense(source):
        return (Synapse(source, weights(2 * rng.integers(-60, 61, (width, width)))),)

    nodes = (
        Input("x", width),
        Fire("hidden", width, dense("x"), 20, weights([5] * width)),
        Pool("pooled", width, "hidden", 2, "any"),
        Sum("y", width, dense("pooled")),
    )
    segment = Segment(name, steps, nodes, ("y",))
    return Case(segment, random_inputs(segment, rows))


def program_of(case, lanes=2, target="loihi2"):
    """A tensor program that is the one segment of `case`, with its first input and output."""
    segment = case.segment
    source, output = segment.inputs[0].name, segment.outputs[0]
    given, result = case.inputs[source].shape, case.expected[output].shape

    def layout(shape):
        return Layout(shape, shape, (0, 1, 2))

    send = Send("in", source, layout(given), np.ones(given[-1], np.float32))
    unit = np.ones(result[-1], np.float32)
    receive = Receive(output, "out", layout(result), unit, 0 * unit)
    stage = ChipStage(segment, (send,), (receive,), given[1], lanes)
    profile = load_target(target).model_dump(mode="json")
    return Program(segment.name, "tensor", (Tensor("in", given),), "out", (stage,), profile)


def assert_same(found, expected):
    for name, value in found.items():
        np.testing.assert_array_equal(value, expected[name], err_msg=name, strict=True)


def install_standin(monkeypatch, folder, **settings):
    """Put the stand-in for Intel's extension on the path. Returns a reader of what it was asked."""
    journal = folder / "journal"
    monkeypatch.syspath_prepend(Path(__file__).parent / "standin_extension")
    monkeypatch.setenv("STANDIN_BOARD", json.dumps({"journal": str(journal), **settings}))
    monkeypatch.setenv("PATH", str(folder))  # so that no real sinfo or ping can be found

    def entries(key):
        lines = journal.read_text().splitlines() if journal.exists() else []
        return [entry for entry in map(json.loads, lines) if key in entry]

    return entries


def lava_processes(caller=None):
    """A caller's warden, its worker, and then Lava's own processes, oldest first."""
    for child in psutil.Process(caller).children():
        if child.status() != psutil.STATUS_ZOMBIE and "warden" in " ".join(child.cmdline()):
            return sorted([child, *child.children(recursive=True)], key=lambda p: len(p.parents()))
    return []


def survivors(processes, seconds=10):
    def running(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + seconds
    while (left := list(filter(running, processes))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return left
