"""A segment laid out in lanes and steps."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import lcm

import numpy as np

from p2s.program.circuit.parts import Connection, Population
from p2s.program.graph import Segment


@dataclass(frozen=True, eq=False)
class Circuit:
    """Populations and connections through which rows stream, `lanes` at a time.

    Time is cut into slots of `interval` steps: a row's own steps, then padding. Steps count from
    zero.
    """

    segment: Segment
    lanes: int
    interval: int
    populations: tuple[Population, ...]
    connections: tuple[Connection, ...]

    def __getitem__(self, name: str) -> Population:
        return self._by_name[name]

    @cached_property
    def _by_name(self) -> dict[str, Population]:
        return {population.name: population for population in self.populations}

    @cached_property
    def on_chip(self) -> tuple[Population, ...]:
        return tuple(population for population in self.populations if population.role != "input")

    @property
    def processes(self) -> int:
        return len(self.on_chip) + len(self.connections)

    @property
    def synapses(self) -> int:
        return sum(connection.synapses for connection in self.connections)

    @cached_property
    def inputs(self) -> int:
        """The values that the host sends on every step."""
        return sum(self[node.name].size for node in self.segment.inputs)

    @cached_property
    def outputs(self) -> int:
        """The values that the host receives on every step."""
        return sum(self[name].size for name in self.segment.outputs)

    def into(self, name: str) -> list[Connection]:
        return [connection for connection in self.connections if connection.target.name == name]

    def out_of(self, name: str) -> list[Connection]:
        return [connection for connection in self.connections if connection.source.name == name]

    @cached_property
    def cycle(self) -> int:
        """The steps after which all clocks and resets repeat. Rows can only start on one."""
        return self.interval * lcm(*(population.stride for population in self.populations))

    @cached_property
    def latency(self) -> int:
        """The steps that the pipeline needs beyond `steps(rows)` to deliver its last value."""
        nodes = [self[node.name] for node in self.segment.nodes]
        ends = [node.lag + self.segment.steps - node.stride * self.interval for node in nodes]
        return max(0, *ends)

    def steps(self, rows: int) -> int:
        """The steps that `rows` segment rows occupy when clouds follow each other without a gap."""
        return self._whole_cycles(-(-rows // self.lanes) * self.interval)

    def steps_to_drain(self, rows: int) -> int:
        """The steps from the first row's entry until all is out and new rows may start."""
        return self._whole_cycles(self.steps(rows) + self.latency)

    def _whole_cycles(self, steps: int) -> int:
        return -(-steps // self.cycle) * self.cycle

    def rows_of(self, inputs: Mapping[str, np.ndarray]) -> int:
        first = self.segment.inputs[0]
        return inputs[first.name].shape[1] * first.period

    def locate(self, name: str, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Where a node's values are for `rows` segment rows: the step [T, rows] and lane [rows]."""
        population = self[name]
        turn, lane = np.divmod(np.arange(rows // self.segment.periods[name]), population.lanes)
        start = population.lag + turn * population.stride * self.interval
        return start + np.arange(self.segment.steps)[:, None], lane

    def scatter(self, inputs: Mapping[str, np.ndarray], steps: int) -> dict[str, np.ndarray]:
        """What the host sends on each of `steps` steps, as [steps, neurons] by input.

        With too few steps to drain, late values wrap round, as they do in a repeating stream.
        """
        frames = {}
        for node in self.segment.inputs:
            value, population = inputs[node.name], self[node.name]
            spread = np.zeros((steps, population.lanes, population.channels), value.dtype)
            step, lane = self.locate(node.name, self.rows_of(inputs))
            spread[step % steps, lane] = value
            frames[node.name] = spread.reshape(steps, -1)
        return frames

    def gather(self, name: str, recorded: np.ndarray, rows: int) -> np.ndarray:
        """A node's logical value, from all that its population sent, as [steps, neurons]."""
        return recorded.reshape(len(recorded), self[name].lanes, -1)[self.locate(name, rows)]
