"""Joining populations with the processes that a Loihi 2 is known to run."""

from dataclasses import dataclass, field, replace

import numpy as np

from p2s.program.circuit.parts import Connection, Dynamics, Population, Role, SynapseProcess

MAX_DELAY = 63
"""The longest delay of Lava's `DelayDense`."""

MAX_RELAYS = 4
"""`DelayDense` stores its zeros, so thin weights wait in relays unless that takes more of them."""


def is_thin(weight: np.ndarray) -> bool:
    """Whether the weights only select, add up or repeat channels."""
    return np.count_nonzero(weight) <= max(weight.shape)


def shares_weights(weight: np.ndarray, lanes: int) -> bool:
    """Whether a `Conv`, which takes even weights only, can hold them once for all lanes."""
    return lanes > 1 and not is_thin(weight) and not (weight & 1).any()


def identity(channels: int) -> np.ndarray:
    return np.ones(channels, np.int16)


@dataclass
class Wiring:
    """A circuit under construction. `reserved` holds the names of the logical nodes."""

    reserved: set[str]
    populations: dict[str, Population] = field(default_factory=dict)
    connections: list[Connection] = field(default_factory=list)
    _relays: dict[tuple[Population, int], Population] = field(default_factory=dict)

    def add(self, population: Population) -> Population:
        self.populations[population.name] = population
        return population

    def helper(self, like: Population, role: Role, lag: int, **changes: object) -> Population:
        """A population without state, with the shape of `like` and in the service of its layer."""
        name, number = f"{like.layer}/{role}", 1
        while name in self.reserved or name in self.populations:
            number += 1
            name = f"{like.layer}/{role}{number}"
        dynamics = None if changes.get("graded", like.graded) else Dynamics()
        settings: dict = {"name": name, "role": role, "lag": lag, "dynamics": dynamics} | changes
        return self.add(replace(like, **settings))

    def connect(
        self,
        source: Population,
        target: Population,
        weight: np.ndarray,
        exponent: int = 0,
        wait: int = 0,
    ) -> None:
        """Add synapses through which messages take `1 + wait` steps."""
        single = source.lanes == target.lanes == 1
        if single and wait > (MAX_RELAYS if is_thin(weight) else 0):
            while wait > MAX_DELAY:
                source, wait = self._relay(source, MAX_DELAY), wait - MAX_DELAY - 1
            self.connect_with_delays(source, target, weight, exponent, wait)
            return
        for _ in range(wait):
            source = self._relay(source, 0)
        process: SynapseProcess = "Sparse"
        if single and not is_thin(weight):
            process = "Dense"
        elif source.lanes == target.lanes and shares_weights(weight, target.lanes):
            process = "Conv"
        self.connections.append(Connection(source, target, process, weight, exponent))

    def connect_with_delays(
        self,
        source: Population,
        target: Population,
        weight: np.ndarray,
        exponent: int,
        delay: np.ndarray | int,
    ) -> None:
        matrix = np.diag(weight) if weight.ndim == 1 else weight
        self.connections.append(Connection(source, target, "DelayDense", matrix, exponent, delay))

    def _relay(self, source: Population, wait: int) -> Population:
        """A copy of `source`, `1 + wait` steps later. All who need one share it."""
        if (source, wait) not in self._relays:
            relay = self._relays[source, wait] = self.helper(source, "relay", source.lag + 1 + wait)
            self.connect(source, relay, identity(source.channels), wait=wait)
        return self._relays[source, wait]
