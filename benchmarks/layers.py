"""The spiking layers alone, on one thread, against the same layers as dense arithmetic."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from spikingjelly.activation_based.neuron import IFNode
from torch.fx.experimental.proxy_tensor import make_fx

import p2s
from benchmarks import workloads
from benchmarks.dense import OnnxSegment, TorchSegment
from benchmarks.measure import Call, Goal, Row, compare
from p2s.program.graph import Segment
from p2s.runtime.fast import FastBackend

GOAL = Goal("Spiking layers alone", 3, 10)
_MOST_CLOUDS = 8  # the inputs of more would outgrow the cache, for the peers too

Inputs = dict[str, np.ndarray]


def rows(threads: int) -> Iterator[Row]:
    torch.set_num_threads(1)
    for workload in workloads.chosen(*workloads.ALL):
        program = workload.program()
        segments = [stage.segment for stage in program.chip_stages]
        clouds = min(workload.chunk, _MOST_CLOUDS)
        inputs = _inputs(program, clouds)
        ours, peers = _ours(segments, inputs), _peers(segments, inputs)
        with torch.inference_mode():
            yield compare(GOAL, workload.title, ours, peers, clouds)


def _inputs(program: p2s.Program, clouds: int) -> list[Inputs]:
    """What each segment receives for `clouds` different clouds."""
    with p2s.Session(program) as session:
        traces = [session.trace(cloud).values for cloud in workloads.clouds(clouds)]
    return [
        {
            node.name: np.concatenate([each[segment.name][node.name] for each in traces], axis=1)
            for node in segment.inputs
        }
        for segment in (stage.segment for stage in program.chip_stages)
    ]


def _ours(segments: Sequence[Segment], inputs: Sequence[Inputs]) -> Call:
    engine = FastBackend()

    def run() -> None:
        for segment, given in zip(segments, inputs, strict=True):
            engine.run(segment, given, 1)

    return run


def _peers(segments: Sequence[Segment], inputs: Sequence[Inputs]) -> dict[str, Call]:
    whole = [
        {name: [torch.tensor(value).float()] for name, value in each.items()} for each in inputs
    ]
    frames = [{name: list(value[0]) for name, value in each.items()} for each in whole]
    plain = [TorchSegment(segment) for segment in segments]
    torch.compiler.reset()
    flat = make_fx(lambda given: [m(each) for m, each in zip(plain, given, strict=True)])(frames)
    compiled = partial(torch.compile(flat, dynamic=False, fullgraph=True), frames)
    peers = {
        "SpikingJelly": _in_turn([TorchSegment(segment, IFNode) for segment in segments], whole),
        "PyTorch": _in_turn(plain, frames),
        "torch.compile": compiled,
    }
    for name, int8 in (("onnxruntime", False), ("onnxruntime int8", True)):
        sessions = [OnnxSegment(segment, int8) for segment in segments]
        feeds = [session.feed(given) for session, given in zip(sessions, inputs, strict=True)]
        peers[name] = _in_turn(sessions, feeds)
    return peers


def _in_turn(calls: Sequence, arguments: Sequence) -> Call:
    def run() -> None:
        for call, argument in zip(calls, arguments, strict=True):
            call(argument)

    return run
