"""Points in, labels out, against the same network in other frameworks."""

import statistics
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import torch

import p2s
from benchmarks import peers, workloads
from benchmarks.measure import Goal, Row, against_fastest, race
from benchmarks.workloads import Workload
from p2s.models.p2sreslnet.operators import Neighbourhood

SPIKENET = Goal("Points to labels, SpikeNet at 6.6%", 3, 6)
HOST_BOUND = Goal("Points to labels, StreamNet and P2SResLNet", 1.4, 2)
OTHER = Goal("Points to labels, other cases")
EAGER = Goal("Points to labels, against eager PyTorch", 2)


def rows(threads: int) -> Iterator[Row]:
    torch.set_num_threads(threads)
    for workload in workloads.chosen(*workloads.ALL):
        with p2s.Session(workload.program(), threads=threads) as session:
            for batch in workload.batches:
                seconds = _race(workload, session, batch)
                case, ours = f"{workload.title}, batch {batch}", seconds.pop("p2s")
                yield against_fastest(_goal(workload), case, ours, seconds)
                if workload is workloads.STREAMNET:
                    yield against_fastest(EAGER, case, ours, {"PyTorch": seconds["PyTorch"]})
                if session.program.ragged and batch > 1:
                    yield _with_geometry_alone(workload, session, batch)


def _with_geometry_alone(workload: Workload, session: p2s.Session, batch: int) -> Row:
    """Here the peers sum over kernel points themselves, as matrix products on gathered features."""
    own_sums = replace(workload, title=f"{workload.title}, peers' own kernel-point sums")
    with patch.object(Neighbourhood, "kernel_point_sum", peers.kernel_point_products):
        seconds = _race(own_sums, session, batch)
    return against_fastest(OTHER, f"{own_sums.title}, batch {batch}", seconds.pop("p2s"), seconds)


def _goal(workload: Workload) -> Goal:
    if workload is workloads.SPIKENET:
        return SPIKENET
    return OTHER if workload.source.startswith("spikenet") else HOST_BOUND


def _race(workload: Workload, session: p2s.Session, batch: int) -> dict[str, list[float]]:
    """Seconds a cloud. A batch of one takes different clouds in turn."""
    model, threads = workload.model(), session.threads
    neurons = peers.JellyNeuron, peers.PlainNeuron, peers.FusibleNeuron
    jelly, plain, fusible = (peers.with_neurons(model, neuron) for neuron in neurons)
    chunk = batch if model.network.ragged else min(workload.chunk * threads, batch)
    in_onnxruntime = partial(
        peers.in_onnxruntime, chunk=workload.chunk, clouds=batch, threads=threads
    )
    torch.compiler.reset()
    labellers = {
        "p2s": lambda points: session.run(points).labels,
        "SpikingJelly": peers.in_torch(jelly, chunk),
        "PyTorch": peers.in_torch(plain, chunk),
        "torch.compile": peers.in_torch(fusible, chunk, compiled=True),
        "onnxruntime": in_onnxruntime(workload.onnx_program()),
        "onnxruntime int8": in_onnxruntime(peers.quantised(workload.onnx_program())),
    }
    count = workload.chunk if batch == 1 and not model.network.ragged else 1
    batches = np.split(workloads.clouds(batch * count, model.preprocessing.points), count)
    if workload.rate is None:  # an untrained network's labels hang on rounding
        _check_agreement(labellers, batches)
    calls = {name: partial(_label_all, label, batches) for name, label in labellers.items()}
    return {name: [each / (batch * count) for each in got] for name, got in race(calls).items()}


def _label_all(label: peers.Labeller, batches: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([label(points) for points in batches])


def _check_agreement(labellers: dict[str, peers.Labeller], batches: list[np.ndarray]) -> None:
    found = {name: _label_all(label, batches) for name, label in labellers.items()}
    for name, labels in found.items():
        shared = statistics.fmean(labels == found["p2s"])
        assert shared >= 0.5, f"{name} shares only {shared:.0%} of p2s's labels"
