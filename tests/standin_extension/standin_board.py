"""Stands in for Intel's lava-loihi, so that the hardware path can be tested without a board.

With this folder on the path, Lava's own `Loihi2HwCfg` finds a chip model for each process that is
known to have one. Lava's CPU models then do its work. `STANDIN_BOARD` holds JSON that overrules
`SETTINGS`. Nothing here runs a command or opens a connection.
"""

import json
import os
import time
from pathlib import Path

import numpy as np
from lava.magma.compiler.compiler import Compiler
from lava.magma.compiler.compiler_graphs import ProcGroupDiGraphs
from lava.magma.core.decorator import implements, requires
from lava.magma.core.model.nc.model import AbstractNcProcessModel
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyInPort, PyOutPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.resources import CPU, Loihi2NeuroCore
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2HwCfg, Loihi2SimCfg
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol
from lava.magma.runtime.runtime import Runtime
from lava.utils import slurm

SETTINGS = {
    "journal": os.devnull,
    "without_chip_model": [],
    "stalls": False,
    "corrupts": False,
    "has_meter": True,
    "chips_in_use": 1,
    "idle_w": 2.4,
    "replay_w": 2.9,
    "replay_us": 5.0,
    "streaming_w": 2.45,
    "streaming_us": 8000.0,
} | json.loads(os.environ.get("STANDIN_BOARD", "{}"))

NEURONS = {"LIF", "LIFReset", "GradedVec", "ProdNeuron"}
SYNAPSES = {"Dense", "DelayDense", "Sparse", "Conv"}
MAY_FEED = {
    **dict.fromkeys(NEURONS, SYNAPSES | {"NxToPyAdapter"}),
    **dict.fromkeys(SYNAPSES, NEURONS),
    "Feed": {"PyToNxAdapter", "PyToN3ConvAdapter"},
    "PyToNxAdapter": SYNAPSES - {"Conv"},
    "PyToN3ConvAdapter": {"Conv"},
    "CyclicBuffer": SYNAPSES,
    "NxToPyAdapter": {"Record"},
}
REPLAY_STEPS_SIMULATED = 30
COMMAND_OUTPUT = {
    "sinfo": ["PARTITION AVAIL TIMELIMIT NODES STATE NODELIST", "testing up 20:00 1 idle board-1"],
    "sinfo -N": ["NODELIST NODES PARTITION STATE", "board-1 1 testing idle"],
    "ping board.invalid -c 1": ["1 packets transmitted, 1 received"],
}


def note(**entry):
    with Path(SETTINGS["journal"]).open("a") as journal:
        print(json.dumps(entry), file=journal)


class Adapter(AbstractProcess):
    unsigned = False

    def __init__(self, *, shape, num_message_bits=0):
        super().__init__(bits=num_message_bits, unsigned=self.unsigned)
        self.inp, self.out = InPort(shape), OutPort(shape)
        self.cpu_model = AdapterModel


@implements(proc=Adapter, protocol=LoihiProtocol)
@requires(CPU)
class AdapterModel(PyLoihiProcessModel):
    inp = LavaPyType(PyInPort.VEC_DENSE, np.int32)
    out = LavaPyType(PyOutPort.VEC_DENSE, np.int32)

    def run_spk(self):
        messages, bits = self.inp.recv(), self.proc_params["bits"]
        if not bits:
            messages = (messages != 0).astype(np.int32)
        if self.proc_params["unsigned"]:
            messages = (messages ^ SETTINGS["corrupts"]) & ((1 << max(bits, 1)) - 1)
        self.out.send(messages)


class CyclicBuffer(AbstractProcess):
    def __init__(self, *, first_frame, replay_frames, spike_exp):
        assert replay_frames.shape[:-1] == first_frame.shape and spike_exp == 0
        super().__init__(first=first_frame, later=replay_frames)
        self.s_out = OutPort(first_frame.shape)
        self.cpu_model = CyclicBufferModel
        note(first_frame=first_frame.ravel().tolist(), replay_frames=replay_frames.tolist())


@implements(proc=CyclicBuffer, protocol=LoihiProtocol)
@requires(CPU)
class CyclicBufferModel(PyLoihiProcessModel):
    s_out = LavaPyType(PyOutPort.VEC_DENSE, np.int32)

    def run_spk(self):
        first, later = self.proc_params["first"], self.proc_params["later"]
        step = self.time_step - 2
        self.s_out.send(first if step < 0 else later[..., step % later.shape[-1]])


@requires(Loihi2NeuroCore)
class ChipModel(AbstractNcProcessModel):
    pass


stock_find, stock_compile = ProcGroupDiGraphs._find_proc_models, Compiler.compile
stock_start, stock_stop = Runtime.start, Runtime.stop
on_chip = set()
found = {}


def find_models(proc):
    if hasattr(proc, "cpu_model"):
        return [proc.cpu_model]
    kind = type(proc).__name__
    if kind not in found:
        found[kind] = stock_find(proc)
    known = kind in NEURONS | SYNAPSES and kind not in SETTINGS["without_chip_model"]
    return found[kind] + [ChipModel] * known


def select_model(proc, models, run_cfg):
    if (chosen := run_cfg.select(proc, models)) is not ChipModel:
        return chosen
    on_chip.add(proc)
    return Loihi2SimCfg(select_tag="fixed_pt").select(proc, models[:-1])


def compile_for_board(compiler, process, run_cfg):
    assert type(run_cfg) is Loihi2HwCfg
    executable = stock_compile(compiler, process, run_cfg)
    for part in executable.process_list:
        for port in part.out_ports:
            fed = {type(inlet.process).__name__ for inlet in port.get_dst_ports()}
            assert fed <= MAY_FEED[type(part).__name__], f"{type(part).__name__} feeds {fed}"
        if part in on_chip:
            part._model_class = ChipModel
    executable.probes = run_cfg.callback_fxs
    chosen = {name: os.environ.get(name) for name in ("PARTITION", "BOARD", "NXSDKHOST")}
    note(loaded=sorted(type(part).__name__ for part in executable.process_list), **chosen)
    return executable


def start(runtime, condition):
    while SETTINGS["stalls"]:
        time.sleep(1)
    executable, steps = runtime._executable, condition.num_steps
    replays = any(isinstance(part, CyclicBuffer) for part in executable.process_list)
    stock_start(runtime, RunSteps(min(steps, REPLAY_STEPS_SIMULATED)) if replays else condition)
    for probe in executable.probes:
        probe.read("replay" if replays else "streaming", steps)


def stop(runtime):
    if runtime._is_started:
        note(released=True)
    stock_stop(runtime)


ProcGroupDiGraphs._find_proc_models = staticmethod(find_models)
ProcGroupDiGraphs._select_proc_models = staticmethod(select_model)
Compiler.compile = compile_for_board
Runtime.start, Runtime.stop = start, stop
slurm.try_run_command = lambda command: list(COMMAND_OUTPUT.get(" ".join(command), []))
