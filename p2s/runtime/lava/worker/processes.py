"""A circuit as stock Lava processes, for the simulator and the chip alike."""

from typing import Any

import numpy as np
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.process import AbstractProcess
from lava.proc.dense.process import DelayDense, Dense
from lava.proc.graded.process import GradedVec
from lava.proc.lif.process import LIF, LIFReset
from lava.proc.prodneuron.process import ProdNeuron
from lava.proc.sparse.process import Sparse
from lava.utils.weightutils import SignMode, clip_weights, determine_sign_mode, truncate_weights

from p2s.errors import TargetError
from p2s.program.circuit import Circuit, Connection, Population
from p2s.runtime.lava.compat import enable_conv

WEIGHT_BITS = 8


class Processes:
    """The chip's part of a circuit, wired up. Without `conv`, `Sparse` stands in for `Conv`."""

    def __init__(self, circuit: Circuit, conv: bool = True) -> None:
        self.circuit = circuit
        self._convs = {part for part in circuit.connections if conv and part.process == "Conv"}
        self._in_grid = {end for part in self._convs for end in (part.source, part.target)}
        self._spike_bits = 0 if conv else 1  # equal on spikes, and far quicker in the simulator
        self.neurons = {part.name: self._neurons(part) for part in circuit.on_chip}
        self.synapses = {part: self._synapses(part) for part in circuit.connections}
        for connection, synapses in self.synapses.items():
            source, target = connection.source, connection.target
            if source.role != "input":
                join(self.outlet(source.name), synapses.s_in)
            port = "a_in"
            if target.process == "ProdNeuron":
                port = "a_in2" if source.keeps_time else "a_in1"
            join(synapses.a_out, getattr(self.neurons[target.name], port))

    def named(self) -> dict[AbstractProcess, str]:
        names = {process: name for name, process in self.neurons.items()}
        return names | {process: part.name for part, process in self.synapses.items()}

    def inlets(self, name: str) -> list[InPort]:
        """The ports that an input feeds. Those of a `Conv` have three axes, the others one."""
        return [self.synapses[connection].s_in for connection in self.circuit.out_of(name)]

    def outlet(self, name: str) -> OutPort:
        return self.neurons[name].s_out

    def message_bits(self, population: Population) -> int:
        return self.circuit.segment.widths.message if population.graded else self._spike_bits

    def _shape(self, population: Population) -> tuple[int, ...]:
        in_grid = population in self._in_grid
        return (population.lanes, 1, population.channels) if in_grid else (population.size,)

    def _neurons(self, population: Population) -> AbstractProcess:
        shape, dynamics = self._shape(population), population.dynamics
        if not dynamics:
            return (ProdNeuron if population.process == "ProdNeuron" else GradedVec)(shape, vth=0)

        def by_neuron(values: np.ndarray | int) -> np.ndarray:
            in_lanes = np.broadcast_to(values, (population.lanes, population.channels))
            return in_lanes.reshape(shape).astype(np.int32)

        settings = {
            "shape": shape,
            "du": int(dynamics.current_decay) - 1,
            "dv": int(dynamics.voltage_decay),
            "vth": int(dynamics.threshold),
            "bias_mant": by_neuron(dynamics.bias),
            "bias_exp": int(dynamics.bias_exponent),
            "v": by_neuron(dynamics.voltage),
        }
        if interval := dynamics.reset_interval:  # Lava counts steps from one
            offset = (population.lag + 1) % interval
            return LIFReset(**settings, reset_interval=interval, reset_offset=offset)
        return LIF(**settings)

    def _synapses(self, connection: Connection) -> AbstractProcess:
        weight = connection.weight.astype(np.int32)
        settings: dict[str, Any] = {
            "num_message_bits": self.message_bits(connection.source),
            "weight_exp": int(connection.exponent),
        }
        sign_mode = _sign_mode(connection)
        if connection in self._convs:
            enable_conv()
            from lava.proc.conv.process import Conv

            kernel = weight[:, None, None, :]
            return Conv(weight=kernel, input_shape=self._shape(connection.source), **settings)
        settings["sign_mode"] = sign_mode
        if connection.process == "Dense":
            return Dense(weights=weight, **settings)
        if connection.process == "DelayDense":
            delays = np.broadcast_to(connection.delay, weight.shape).astype(int)
            return DelayDense(weights=weight, delays=delays, **settings)
        return Sparse(weights=connection.matrix(), **settings)


def join(source: OutPort, target: InPort) -> None:
    (source if source.shape == target.shape else source.reshape(target.shape)).connect(target)


def _sign_mode(connection: Connection) -> SignMode:
    """A mode that holds the weights as they are. In any other, Lava would round them silently."""
    weight = connection.weight
    for mode in (determine_sign_mode(weight), SignMode.MIXED):
        held = truncate_weights(clip_weights(weight, mode, WEIGHT_BITS), mode, WEIGHT_BITS)
        if (held == weight).all():
            return mode
    raise TargetError(
        f"Lava cannot hold the weight {weight[held != weight][0]} of {connection.name}; "
        "compile for a target with Loihi's weights, such as loihi2"
    )
