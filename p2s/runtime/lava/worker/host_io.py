"""The only processes that are not Lava's own: the host's two ends of a circuit.

They talk to the caller directly, since Lava's variables move 50,000 values a second.
"""

from multiprocessing.connection import Connection

import numpy as np
from lava.magma.core.decorator import implements, requires
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyInPort, PyOutPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol

from p2s.program.circuit import Population

Tap = tuple[Population, tuple[int, ...]]
"""A population, and the shape of the port that carries its messages."""


class _HostEnd(AbstractProcess):
    """A process with a port for each tap. Lava needs a model class that declares just those."""

    def __init__(self, taps: list[Tap], link: Connection, behaviour: type, sends: bool) -> None:
        super().__init__()
        self.ports = [(OutPort if sends else InPort)(shape) for _, shape in taps]
        names = [f"port{index}" for index in range(len(taps))]
        for name, port in zip(names, self.ports, strict=True):
            setattr(self, name, port)
        port_type = LavaPyType((PyOutPort if sends else PyInPort).VEC_DENSE, np.int32)
        members = {"link": link, "taps": dict(zip(names, taps, strict=True))}
        model = type(behaviour.__name__, (behaviour,), members | dict.fromkeys(names, port_type))
        self.own_model = implements(proc=type(self), protocol=LoihiProtocol)(requires(CPU)(model))


class Feed(_HostEnd):
    """Receives (steps, frames by input) as a run begins, and sends the frames round and round."""

    def __init__(self, taps: list[Tap], link: Connection) -> None:
        super().__init__(taps, link, _Feeding, sends=True)


class Record(_HostEnd):
    """Sends the caller each step's messages, by population. That is also the sign of life."""

    def __init__(self, taps: list[Tap], link: Connection) -> None:
        super().__init__(taps, link, _Recording, sends=False)


class _Feeding(PyLoihiProcessModel):
    step = steps = 0

    def run_spk(self) -> None:
        if self.step == self.steps:
            self.step, (self.steps, self.frames) = 0, self.link.recv()
        for port, (population, shape) in self.taps.items():
            frames = self.frames[population.name]
            getattr(self, port).send(frames[self.step % len(frames)].reshape(shape))
        self.step += 1


class _Recording(PyLoihiProcessModel):
    def run_spk(self) -> None:
        received = {}
        for port, (population, _) in self.taps.items():
            messages = getattr(self, port).recv().ravel()
            received[population.name] = messages.astype(np.int32 if population.graded else np.uint8)
        self.link.send(received)
