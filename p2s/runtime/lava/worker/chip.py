"""A circuit on a Loihi 2, through Intel's closed extension.

The extension's names and units are those that its public callers use.
"""

import os
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from lava.magma.core.model.py.model import AbstractPyProcessModel
from lava.magma.core.process.ports.ports import InPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.run_configs import Loihi2HwCfg
from lava.proc.embedded_io.spike import NxToPyAdapter, PyToN3ConvAdapter, PyToNxAdapter
from lava.utils import loihi

from p2s.errors import BackendError
from p2s.program.circuit import Circuit, Population
from p2s.program.reference import Values
from p2s.runtime.lava.board import Board
from p2s.runtime.lava.worker.deployment import Deployment
from p2s.runtime.lava.worker.host_io import Feed, Record
from p2s.runtime.lava.worker.processes import Processes

MICROSECOND = 1e-6

_Entry = tuple[Population, tuple[int, ...], list[InPort]]


def deploy(
    circuit: Circuit,
    probes: list[str],
    link: Connection,
    board: Board,
    replayed: Values | None = None,
    meters: tuple = (),
) -> Deployment:
    """Load the circuit between adapters to the host, or behind buffers that replay its input."""
    _select(board)
    chip = Processes(circuit)
    ends = _replay(chip, replayed) if replayed else _stream(chip, probes, link)
    deployment = Deployment([*chip.named(), *ends], Loihi2HwCfg(callback_fxs=list(meters)))
    if on_cpu := [
        f"{name} ({type(process).__name__})"
        for process, name in chip.named().items()
        if _uses_cpu(process)
    ]:
        raise BackendError(
            f"this lava-loihi has no Loihi 2 model for {', '.join(on_cpu[:5])}"
            f"{' and others' if on_cpu[5:] else ''}, which Lava would silently run on the CPU; "
            "install the extension that goes with lava-nc 0.10"
        )
    deployment.start()
    return deployment


def measure(
    link: Connection,
    circuit: Circuit,
    probes: list[str],
    board: Board,
    steps: int,
    replayed: Values | None,
) -> dict[str, Any]:
    """Those fields of a `Reading` that come from the board, in SI units."""
    from lava.utils.loihi2_profiler import Loihi2Activity, Loihi2ExecutionTime, Loihi2Power

    power, time, activity = Loihi2Power(num_steps=steps), Loihi2ExecutionTime(), Loihi2Activity()
    deployment = deploy(circuit, probes, link, board, replayed, (power, time, activity))
    deployment.run(steps)
    deployment.stop()
    counters = {
        "chip": activity.chip_idx,
        "core": activity.core_idx,
        "synaptic_ops": activity.syn_ops,
        "dendrite_updates": activity.dendrite_updates,
        "spikes_in": activity.spikes_in,
        "spikes_out": activity.axon_out,
    }
    by_core = zip(*counters.values(), strict=True)
    return {
        "step_s": float(time.avg_time_per_step) * MICROSECOND,
        "idle_w": float(np.mean(power.static_total_power)),
        "power_samples_w": np.ravel(power.total_power).tolist(),
        "cores": [dict(zip(counters, map(int, core), strict=True)) for core in by_core],
    }


def _select(board: Board) -> None:
    """Lava's helpers would overwrite the user's LOIHI_GEN and HOST_BINARY with their defaults."""
    settings: dict[str, Any] = {}
    try:
        if generation := os.environ.get("LOIHI_GEN"):
            settings["loihi_gen"] = loihi.ChipGeneration(generation)
        if not board.host:
            loihi.use_slurm_host(board.partition, board.name, **settings)
            return
        if binary := os.environ.get("HOST_BINARY"):
            settings["host_binary_path"] = binary
        loihi.use_ethernet_host(board.host, **settings)
    except (ValueError, OSError) as error:
        raise BackendError(f"cannot reach the board {board}: {error}") from error


def _entries(chip: Processes) -> list[_Entry]:
    """Each input's ports by shape, since `Conv` and the other synapses need different adapters."""
    entries = []
    for node in chip.circuit.segment.inputs:
        inlets = chip.inlets(node.name)
        for shape in sorted({inlet.shape for inlet in inlets}):
            ports = [inlet for inlet in inlets if inlet.shape == shape]
            entries.append((chip.circuit[node.name], shape, ports))
    return entries


def _stream(chip: Processes, probes: list[str], link: Connection) -> list[AbstractProcess]:
    entries = _entries(chip)
    feed = Feed([(population, shape) for population, shape, _ in entries], link)
    record = Record([(chip.circuit[name], chip.outlet(name).shape) for name in probes], link)
    parts = [feed, record]
    for (population, shape, inlets), port in zip(entries, feed.ports, strict=True):
        kind = PyToN3ConvAdapter if len(shape) == 3 else PyToNxAdapter
        parts.append(adapter := kind(shape=shape, num_message_bits=chip.message_bits(population)))
        port.connect(adapter.inp)
        adapter.out.connect(inlets)
    for name, port in zip(probes, record.ports, strict=True):
        bits = chip.message_bits(chip.circuit[name])
        parts.append(adapter := NxToPyAdapter(shape=port.shape, num_message_bits=bits))
        chip.outlet(name).connect(adapter.inp)
        adapter.out.connect(port)
    return parts


def _replay(chip: Processes, frames: Values) -> list[AbstractProcess]:
    from lava.proc.cyclic_buffer.process import CyclicBuffer

    buffers = []
    for population, shape, inlets in _entries(chip):
        by_step = frames[population.name].T.reshape(*shape, -1).astype(np.int32)
        # The first frame is sent once, and the others round and round.
        later = np.roll(by_step, -1, axis=-1)
        buffer = CyclicBuffer(first_frame=by_step[..., 0], replay_frames=later, spike_exp=0)
        buffer.out_ports.members[0].connect(inlets)
        buffers.append(buffer)
    return buffers


def _uses_cpu(process: AbstractProcess) -> bool:
    inner = any(map(_uses_cpu, process.procs.members))
    return inner or issubclass(process.model_class, AbstractPyProcessModel)
