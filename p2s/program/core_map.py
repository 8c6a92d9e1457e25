"""Which core holds which neurons. A program stores this; `p2s.program.mapping` chooses it."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Split:
    """A population cut into rectangles, one for each core, at these lane and channel edges.

    `places` [lane groups, channel parts] numbers the cores, through one chip after another.
    """

    lanes: tuple[int, ...]
    channels: tuple[int, ...]
    places: np.ndarray

    @property
    def neurons(self) -> np.ndarray:
        return np.outer(np.diff(self.lanes), np.diff(self.channels))

    @property
    def channel_parts(self) -> np.ndarray:
        """Whether each channel is in each part."""
        return np.repeat(np.eye(len(self.channels) - 1, dtype=bool), np.diff(self.channels), axis=0)


Splits = dict[str, Split]
"""One segment's cores, by the name of the population."""


@dataclass(frozen=True, eq=False)
class CoreMap:
    """The cores of every segment, by its name.

    `loads` groups the segments that are on the chips together. With more than one load, the chips
    are loaded anew for each of them, on every cloud.
    """

    objective: str
    chips: int
    segments: dict[str, Splits]
    loads: tuple[tuple[str, ...], ...]

    def cores_of(self, segment: str) -> int:
        return sum(split.places.size for split in self.segments[segment].values())

    @property
    def cores(self) -> int:
        """The most cores in use at a time."""
        return max((sum(map(self.cores_of, load)) for load in self.loads), default=0)

    @property
    def reloaded_cores(self) -> int:
        """The cores that have to be loaded for each cloud."""
        return sum(map(self.cores_of, self.segments)) if len(self.loads) > 1 else 0
