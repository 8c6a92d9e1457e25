"""A circuit on Lava's fixed-point CPU models."""

import mmap
from multiprocessing.connection import Connection
from types import SimpleNamespace

from lava.magma.compiler.compiler_graphs import ProcGroupDiGraphs
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.magma.runtime.message_infrastructure import multiprocessing as transport

from p2s.program.circuit import Circuit
from p2s.runtime.lava.worker.deployment import Deployment
from p2s.runtime.lava.worker.host_io import Feed, Record
from p2s.runtime.lava.worker.processes import Processes, join


class AnonymousMemory:
    """Memory for Lava's channels that forks inherit. Without a name, it cannot be leaked."""

    def start(self) -> None:
        pass

    def shutdown(self) -> None:
        pass

    def create_shared_memory(self, size: int) -> SimpleNamespace:
        return SimpleNamespace(buf=memoryview(mmap.mmap(-1, size)))


def deploy(circuit: Circuit, probes: list[str], link: Connection, conv: bool) -> Deployment:
    chip = Processes(circuit, conv)
    inputs = [circuit[node.name] for node in circuit.segment.inputs]
    feed = Feed([(population, (population.size,)) for population in inputs], link)
    for population, port in zip(inputs, feed.ports, strict=True):
        for inlet in chip.inlets(population.name):
            join(port, inlet)
    record = Record([(circuit[name], chip.outlet(name).shape) for name in probes], link)
    for name, port in zip(probes, record.ports, strict=True):
        chip.outlet(name).connect(port)

    models = {process: _stock_model(process) for process in chip.named()}
    transport.SharedMemoryManager = AnonymousMemory
    deployment = Deployment([feed, record, *models], Loihi2SimCfg(exception_proc_model_map=models))
    deployment.start()
    return deployment


_models: dict[type, type] = {}


def _stock_model(process: AbstractProcess) -> type:
    """Lava's own choice, made once for each kind: it runs the models' source anew every time."""
    if type(process) not in _models:
        found = ProcGroupDiGraphs._find_proc_models(process)
        _models[type(process)] = Loihi2SimCfg(select_tag="fixed_pt").select(process, found)
    return _models[type(process)]
