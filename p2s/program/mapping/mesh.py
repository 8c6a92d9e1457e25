"""The network on chip. Chips stand in a row from west to east, and their meshes join into one."""

from typing import NamedTuple

import numpy as np

from p2s.hw_profiles.schema import Chip


class Traffic(NamedTuple):
    """For pairs of cores: the sender, the receiver, and the messages between them."""

    senders: np.ndarray
    receivers: np.ndarray
    messages: np.ndarray

    @classmethod
    def join(cls, parts: list["Traffic"]) -> "Traffic":
        nothing = cls(np.zeros(0, int), np.zeros(0, int), np.zeros(0))
        return cls(*map(np.concatenate, zip(nothing, *parts, strict=True)))


class LinkLoads(NamedTuple):
    """The messages that each sender puts on each link, as [senders, links]."""

    along_x: np.ndarray
    along_y: np.ndarray
    between_chips: np.ndarray


def position(places: np.ndarray, chip: Chip) -> tuple[np.ndarray, np.ndarray]:
    """The x and y of each core's router."""
    number, core = np.divmod(places, chip.cores)
    column, y = np.divmod(core // chip.cores_per_router, chip.mesh_height)
    return number * chip.mesh_width + column, y


def route(traffic: Traffic, places: np.ndarray, chip: Chip) -> LinkLoads:
    """Send `traffic`, between the cores at `places`, along X and then along Y.

    All that passes from one chip to the next shares a single link in each direction.
    """
    x, y = position(places, chip)
    x -= x.min() // chip.mesh_width * chip.mesh_width
    width, height = int(x.max()) + 1, chip.mesh_height
    senders, receivers, _ = traffic
    along_x = _cover(traffic, (len(places), height, width), y[senders], x[senders], x[receivers])
    along_y = _cover(traffic, (len(places), width, height), x[receivers], y[senders], y[receivers])
    between_chips = along_x[..., chip.mesh_width - 1 :: chip.mesh_width].sum(axis=2)
    return LinkLoads(*(loads.reshape(len(x), -1) for loads in (along_x, along_y, between_chips)))


def _cover(
    traffic: Traffic,
    shape: tuple[int, int, int],
    line: np.ndarray,
    start: np.ndarray,
    end: np.ndarray,
) -> np.ndarray:
    """Add messages to each link from `start` to `end`: [senders, direction, line, link]."""
    changes = np.zeros((shape[0], 2, *shape[1:]))
    path = (traffic.senders, (end < start).astype(int), line)
    np.add.at(changes, (*path, np.minimum(start, end)), traffic.messages)
    np.add.at(changes, (*path, np.maximum(start, end)), -traffic.messages)
    return changes.cumsum(axis=-1)[..., :-1]
