"""From a cloud of any size to a network's input, the same way in training and in deployment."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Preprocessing:
    """`features` names the per-point values that follow x, y and z."""

    points: int = 1024
    features: tuple[str, ...] = ()
