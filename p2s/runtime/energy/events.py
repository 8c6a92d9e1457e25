"""Exactly what each core of a mapped circuit does on each step."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from p2s.hw_profiles.schema import Chip
from p2s.program.circuit import Circuit
from p2s.program.core_map import Split, Splits
from p2s.program.mapping.mesh import Traffic, route
from p2s.program.mapping.projection import Projection


class Events:
    """Arrays are [steps, cores] or [cores], with the cores in the order of `splits`.

    `ops` are messages × non-zero weights, by the kind of synapse, and `caused_ops` are those that a
    core's own spikes cause, each at its busiest receiver. The input counts as being on the chip
    already, in neurons that replay it: its messages arrive, but take no path through the mesh, and
    nor do the results. `mesh_load` and `chip_load` are the messages on each step's busiest link of
    either kind.
    """

    def __init__(
        self, circuit: Circuit, splits: Splits, sent: Mapping[str, np.ndarray], chip: Chip
    ) -> None:
        sizes = [split.places.size for split in splits.values()]
        self.layers = np.repeat([circuit[name].layer for name in splits], sizes)
        self.places = np.concatenate([split.places.ravel() for split in splits.values()])
        self.neurons = np.concatenate([split.neurons.ravel() for split in splits.values()])
        self.steps = len(next(iter(sent.values())))
        self.ops: dict[str, np.ndarray] = defaultdict(self._zeros)
        self.caused_ops: dict[str, np.ndarray] = defaultdict(self._zeros)
        self.input_updates = circuit.inputs * self.steps
        self.input_spikes = sum(int(sent[node.name].sum()) for node in circuit.segment.inputs)
        self.spikes, self.messages_in, self.messages_out = (self._zeros() for _ in range(3))
        self.ops_with_zeros = 0
        self.to_host = np.zeros(len(self.places))
        self._splits = splits
        self._columns = {
            name: slice(end - size, end)
            for name, size, end in zip(splits, sizes, np.cumsum(sizes), strict=True)
        }

        traffic = []
        for population in circuit.populations:
            name = population.name
            messages = sent[name].astype(np.float32)  # exact: a lane sends far fewer than 2 ** 24
            totals = sent[name].sum(axis=0)
            projections = [Projection(c, splits[c.target.name]) for c in circuit.out_of(name)]
            for projection in projections:
                self._receive(projection, messages)
                fan_out = projection.connection.fan_out(zeros=True)
                self.ops_with_zeros += int(totals.sum(axis=0) @ fan_out)
            if name in splits:
                self._count_spikes(name, messages, name in circuit.segment.outputs)
                self._send(name, projections, messages)
                traffic += [projection.traffic(totals, splits[name]) for projection in projections]
        self._route(Traffic.join(traffic), chip)
        self.messages_out += self.spikes * (self.to_host > 0)

    def _zeros(self) -> np.ndarray:
        return np.zeros((self.steps, len(self.places)))

    def _count_spikes(self, name: str, messages: np.ndarray, to_host: bool) -> None:
        spikes = _by_core(messages, np.ones(messages.shape[2]), self._splits[name])
        self.spikes[:, self._columns[name]] = spikes
        self.to_host[self._columns[name]] = spikes.sum(axis=0) * to_host

    def _receive(self, projection: Projection, sent: np.ndarray) -> None:
        connection = projection.connection
        columns, copies = self._columns[connection.target.name], projection.copies.T.astype(float)
        ops = copies @ _weigh(sent, projection.synapses)
        self.ops[connection.kind][:, columns] += ops.reshape(self.steps, -1)
        arrivals = np.sign(copies) @ _weigh(sent, projection.reached)
        self.messages_in[:, columns] += arrivals.reshape(self.steps, -1)

    def _send(self, name: str, projections: list[Projection], sent: np.ndarray) -> None:
        if not projections:
            return
        columns, split = self._columns[name], self._splits[name]
        cores = np.sum([projection.cores_reached for projection in projections], axis=0)
        self.messages_out[:, columns] += _by_core(sent, cores, split)
        busiest = max(projections, key=lambda projection: projection.most_ops.sum())
        caused = self.caused_ops[busiest.connection.kind]
        caused[:, columns] = _by_core(sent, busiest.most_ops, split)

    def _route(self, traffic: Traffic, chip: Chip) -> None:
        """A core's load on a link is spread over the steps as its messages are."""
        order = self.places.argsort()
        ends = (order[np.searchsorted(self.places[order], places)] for places in traffic[:2])
        loads = route(Traffic(next(ends), next(ends), traffic.messages), self.places, chip)
        self.hops_x, self.hops_y = loads.along_x.sum(axis=1), loads.along_y.sum(axis=1)
        share = self.messages_out / self.messages_out.sum(axis=0).clip(1)
        on_x, on_y, between = ((share @ on[:, on.any(axis=0)]).max(1, initial=0) for on in loads)
        self.mesh_load, self.chip_load = np.maximum(on_x, on_y), between


def _weigh(sent: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[steps, lanes, channels] × [channels, parts], as a single matrix product."""
    product = sent.reshape(-1, sent.shape[2]) @ weights.astype(np.float32)
    return product.reshape(*sent.shape[:2], -1)


def _by_core(sent: np.ndarray, weights: np.ndarray, split: Split) -> np.ndarray:
    """The sum over each core's neurons, which count by their channel's weight."""
    by_part = _weigh(sent, split.channel_parts * weights[:, None])
    return np.add.reduceat(by_part, split.lanes[:-1], axis=1, dtype=float).reshape(len(sent), -1)
