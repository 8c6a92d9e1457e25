"""Deriving the circuit from a segment, for a chosen number of lanes."""

from dataclasses import replace

import numpy as np

from p2s.errors import TargetError
from p2s.program.circuit.circuit import Circuit
from p2s.program.circuit.clocks import add_clock, clock_lead, gate_dynamics, open_gate
from p2s.program.circuit.lanes import keeps_state, lane_choices, slot_interval, spread, window
from p2s.program.circuit.parts import Dynamics, Population, Role
from p2s.program.circuit.wiring import MAX_DELAY, Wiring, identity, shares_weights
from p2s.program.graph import Fire, Input, Node, Pool, Segment, Synapse, is_graded


def lower(segment: Segment, lanes: int) -> Circuit:
    """The circuit that computes `segment` on `lanes` rows at a time."""
    if lanes not in lane_choices(segment, lanes):
        nearest = sorted(lane_choices(segment), key=lambda choice: abs(choice - lanes))[:3]
        remedy = f"use one of {sorted(nearest)}" if nearest else "pool fewer rows at once"
        raise TargetError(f"{segment.name}: its pools cannot run in {lanes} lanes; {remedy}")
    return _Lowering(segment, lanes).circuit()


class _Lowering:
    def __init__(self, segment: Segment, lanes: int) -> None:
        self.segment = segment
        self.lanes = lanes
        self.interval = slot_interval(segment)
        self.wiring = Wiring({node.name for node in segment.nodes})
        self.masks: dict[str, Population] = {}

    def circuit(self) -> Circuit:
        lags = self._schedule()
        for node in self.segment.nodes:
            population = self.wiring.add(self._population(node, lags[node.name]))
            if isinstance(node, Pool):
                self._connect_pool(node, population)
            elif not isinstance(node, Input):
                for synapse in node.synapses:
                    self._connect_synapse(synapse, population)
        populations = tuple(self.wiring.populations.values())
        connections = tuple(self.wiring.connections)
        return Circuit(self.segment, self.lanes, self.interval, populations, connections)

    def _schedule(self) -> dict[str, int]:
        """Each node's lag: results as early as can be, and all else only when it is needed.

        Inputs then wait on the host for free, and branches share the relays where they part.
        """
        depths = {node.name: self._depths(node) for node in self.segment.nodes}
        start = clock_lead(self.segment.steps) - 1  # an input may go straight into a gate
        lags: dict[str, int] = {}
        for name, edges in depths.items():
            lags[name] = max((lags[source] + depth for source, depth in edges), default=start)
        needed: dict[str, int] = {}
        for name, edges in reversed(depths.items()):
            lags[name] = needed.get(name, lags[name])
            for source, depth in edges:
                needed[source] = min(needed.get(source, lags[name]), lags[name] - depth)
        return lags

    def _depths(self, node: Node) -> list[tuple[str, int]]:
        """The fewest steps from each source to `node`."""
        if isinstance(node, Input):
            return []
        if isinstance(node, Pool):
            return [(node.source, 1 + self._filling(node))]
        return [
            (synapse.source, 1 + self._needs_mask(synapse) + self._needs_partial(synapse))
            for synapse in node.synapses
        ]

    def _spread(self, name: str) -> tuple[int, int]:
        return spread(self.segment.periods[name], self.lanes)

    def _filling(self, pool: Pool) -> int:
        """The steps from the first row of a window to its last."""
        return (self._spread(pool.name)[1] - self._spread(pool.source)[1]) * self.interval

    def _role(self, node: Node) -> Role:
        if isinstance(node, Input):
            return "input"
        return "window" if isinstance(node, Pool) and self._filling(node) else "layer"

    def _population(self, node: Node, lag: int) -> Population:
        dynamics = None
        if isinstance(node, Fire):
            dynamics = Dynamics(node.threshold, node.bias, node.bias_exponent)
            if keeps_state(self.segment, node):
                dynamics = replace(
                    dynamics,
                    current_decay=node.current_decay,
                    voltage_decay=node.voltage_decay,
                    reset_interval=self.interval,
                )
        elif isinstance(node, Pool) and node.mode == "any":
            dynamics = (
                gate_dynamics(self._spread(node.source)[0] + 1)
                if self._filling(node)
                else Dynamics()
            )
        lanes, stride = self._spread(node.name)
        role, graded = self._role(node), is_graded(node)
        return Population(
            node.name, node.name, role, lanes, node.channels, lag, stride, graded, dynamics
        )

    def _delay_groups(self, synapse: Synapse) -> list[tuple[int, np.ndarray]]:
        """The weights by delay, without those that would only arrive after the row has ended."""
        groups = [group for group in synapse.by_delay() if group[0] < self.segment.steps]
        return groups or [(0, np.zeros_like(synapse.weight))]

    def _needs_mask(self, synapse: Synapse) -> bool:
        silent_on_padding = self._role(self.segment[synapse.source]) != "layer"
        return not silent_on_padding and self._delay_groups(synapse)[-1][0] > 0

    def _needs_partial(self, synapse: Synapse) -> bool:
        lanes = self._spread(synapse.source)[0]
        groups = self._delay_groups(synapse)
        return synapse.exponent != 0 and any(shares_weights(part, lanes) for _, part in groups)

    def _connect_synapse(self, synapse: Synapse, target: Population) -> None:
        source = self.wiring.populations[synapse.source]
        if self._needs_mask(synapse):
            source = self._mask(source)
        slack = target.lag - source.lag - 1
        groups = self._delay_groups(synapse)
        if len(groups) > 1 and target.lanes == 1 and slack + groups[-1][0] <= MAX_DELAY:
            assert synapse.delay is not None
            in_time = synapse.delay < self.segment.steps
            weight, delay = synapse.weight * in_time, slack + (synapse.delay * in_time).astype(int)
            self.wiring.connect_with_delays(source, target, weight, synapse.exponent, delay)
            return
        for delay, weight in groups:
            if synapse.exponent and shares_weights(weight, target.lanes):
                partial = self.wiring.helper(target, "partial", target.lag + delay - 1, graded=True)
                self.wiring.connect(source, partial, weight, wait=slack + delay - 1)
                self.wiring.connect(partial, target, identity(target.channels), synapse.exponent)
            else:
                self.wiring.connect(source, target, weight, synapse.exponent, slack + delay)

    def _mask(self, source: Population) -> Population:
        if source.name not in self.masks:
            dynamics = None if source.graded else gate_dynamics(1)
            mask = self.wiring.helper(source, "mask", source.lag + 1, dynamics=dynamics)
            self.wiring.connect(source, mask, identity(source.channels))
            clock = add_clock(self.wiring, mask, self.segment.steps, self.interval, [1])
            open_gate(self.wiring, mask, clock, [1])
            self.masks[source.name] = mask
        return self.masks[source.name]

    def _connect_pool(self, pool: Pool, target: Population) -> None:
        source, weight = self.wiring.populations[pool.source], identity(pool.channels)
        start = target.lag - self._filling(pool)
        slack = start - source.lag - 1
        if target.role != "window":
            self.wiring.connect(source, target, weight, wait=slack)
            return
        # Both add the new row to the total of one row ago. The carry passes the sum on every row
        # but the last, and the window on the last alone. Other steps never enter the loop.
        rows, loop = window(self.segment, pool, self.lanes), source.stride * self.interval
        carry = self.wiring.helper(target, "carry", start, dynamics=target.dynamics)
        clock = add_clock(self.wiring, target, self.segment.steps, rows * loop, [rows, 1])
        for gate, signs in ((carry, [1, -1]), (target, [0, 1])):
            self.wiring.connect(source, gate, weight, wait=slack)
            self.wiring.connect(carry, gate, weight, wait=loop - 1)
            open_gate(self.wiring, gate, clock, signs)
