"""A connection as the cores of its target see it."""

from functools import cached_property

import numpy as np

from p2s.program.circuit import Connection
from p2s.program.core_map import Split
from p2s.program.mapping.mesh import Traffic


class Projection:
    """A neuron sends one message to each core that stores a synapse of it."""

    def __init__(self, connection: Connection, split: Split) -> None:
        self.connection = connection
        self.split = split

    @cached_property
    def synapses(self) -> np.ndarray:
        """The non-zero weights from each source channel to each channel part, in one lane."""
        present, edges = self.connection.weight != 0, self.split.channels
        if present.ndim == 2:
            return np.add.reduceat(present, edges[:-1], axis=0, dtype=np.int32).T
        return (self.split.channel_parts & present[:, None]).astype(np.int32)

    @cached_property
    def reached(self) -> np.ndarray:
        """Whether a source channel sends to a channel part. Only `Sparse` stores no zeros."""
        if self.connection.process == "Sparse":
            return self.synapses > 0
        return np.ones((self.connection.source.channels, len(self.split.channels) - 1), bool)

    @cached_property
    def copies(self) -> np.ndarray:
        """How many lanes of each lane group a source lane feeds."""
        source, target = self.connection.source, self.connection.target
        sizes = np.diff(self.split.lanes)
        if source.lanes < target.lanes:
            return sizes[None]
        return np.repeat(
            np.eye(len(sizes), dtype=int), sizes * source.lanes // target.lanes, axis=0
        )

    @property
    def cores_reached(self) -> np.ndarray:
        """The messages that one spike makes, by source channel."""
        return self.reached.sum(axis=1) * np.count_nonzero(self.copies[0])

    @property
    def most_ops(self) -> np.ndarray:
        """The operations that one spike causes on the core where it causes most."""
        return self.synapses.max(axis=1) * self.copies.max()

    def traffic(self, sent: np.ndarray, source: Split) -> Traffic:
        """The messages between places, when each source neuron [lanes, channels] sends so often."""
        lane, group = np.nonzero(self.copies)
        sending_group = np.searchsorted(source.lanes, lane, "right") - 1
        runs = np.flatnonzero(np.diff(sending_group, prepend=-1) | np.diff(group, prepend=-1))
        by_channel = np.add.reduceat(sent[lane], runs, axis=0, dtype=float)
        messages = np.add.reduceat(by_channel[..., None] * self.reached, source.channels[:-1], 1)
        run, sending_part, part = np.nonzero(messages)
        return Traffic(
            source.places[sending_group[runs][run], sending_part],
            self.split.places[group[runs][run], part],
            messages[run, sending_part, part],
        )
