"""Weighted sums of chip nodes. Norms, shortcuts and joins fold into these as they are built."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Form:
    """`Σ weight · node + bias`, in real numbers, whose magnitude is expected to reach `peak`.

    A weight is a matrix [out, in], or a vector that connects channels one to one.
    """

    terms: dict[str, np.ndarray]
    bias: np.ndarray
    peak: float = 0.0

    @classmethod
    def of(cls, node: str, channels: int, peak: float = 1.0) -> "Form":
        return cls({node: np.ones(channels)}, np.zeros(channels), peak)

    @property
    def channels(self) -> int:
        return len(self.bias)

    @property
    def fan_in(self) -> int:
        return sum(weight.shape[-1] for weight in self.terms.values())

    @property
    def lone_node(self) -> str | None:
        """The one node of which this form only rescales each channel, if that is all it does."""
        node, weight = next(iter(self.terms.items()))
        return node if len(self.terms) == 1 and weight.ndim == 1 else None

    def affine(self, gain: np.ndarray | float, offset: np.ndarray | float = 0.0) -> "Form":
        terms = {node: (weight.T * gain).T for node, weight in self.terms.items()}
        return Form(terms, self.bias * gain + offset, self.peak * float(np.abs(gain).max()))

    def divided(self, gain: float) -> "Form":
        """Unlike a product with 1 / gain, this turns weights of `gain` into exactly 1."""
        terms = {node: weight / gain for node, weight in self.terms.items()}
        return Form(terms, self.bias / gain, self.peak / gain)

    def mapped(self, matrix: np.ndarray) -> "Form":
        terms = {
            node: matrix * weight if weight.ndim == 1 else matrix @ weight
            for node, weight in self.terms.items()
        }
        return Form(terms, matrix @ self.bias)

    def widened(self, channels: int) -> "Form":
        """This form, with a single channel copied to all of `channels`."""
        return self if self.channels == channels else self.mapped(np.ones((channels, 1)))

    def __add__(self, other: "Form") -> "Form":
        terms = dict(self.terms)
        for node, weight in other.terms.items():
            if node in terms and terms[node].ndim != weight.ndim:
                terms[node] = _matrix(terms[node]) + _matrix(weight)
            else:
                terms[node] = terms.get(node, 0) + weight
        return Form(terms, self.bias + other.bias, self.peak + other.peak)


def _matrix(weight: np.ndarray) -> np.ndarray:
    return np.diag(weight) if weight.ndim == 1 else weight
