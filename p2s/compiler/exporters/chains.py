"""A segment as chains of plain layers, each one integer matrix and one population."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from p2s.compiler.exporters.folder import LeftOut
from p2s.program.arithmetic import STATE_SHIFT
from p2s.program.graph import Fire, Pool, Segment, Sum, Synapse
from p2s.program.netx_records import DELAY_MAX, WEIGHT_MAX, WEIGHT_MIN, fits_netx


class Inexpressible(Exception):
    """netx cannot hold a layer. The message is the reason."""


class Feed(NamedTuple):
    """A run of a layer's inputs: the values of `layer`, times `gain`. No layer means zeros."""

    layer: str | None
    channels: int
    gain: int = 1


@dataclass(frozen=True, eq=False)
class Layer:
    """`weight` and `delay` are [out, in], over all `feeds` side by side."""

    node: Fire
    feeds: tuple[Feed, ...]
    weight: np.ndarray
    delay: np.ndarray
    bias: np.ndarray


def find_chains(segment: Segment) -> tuple[list[list[Layer]], list[LeftOut]]:
    """The maximal chains, and the nodes that none of them computes."""
    chains: list[list[Layer]] = []
    reasons: dict[str, str] = {}
    for node in segment.nodes:
        if isinstance(node, Pool):
            reasons[node.name] = "merges rows, and netx has no pooling"
        if not isinstance(node, Fire):
            continue
        try:
            layer = _layer(segment, node)
        except Inexpressible as error:
            reasons[node.name] = str(error)
            continue
        if chain := next((each for each in chains if _continues(segment, each, layer)), None):
            chain.append(layer)
        else:
            chains.append([layer])
    # The other sums are folded into the layers that read them.
    needed = {feed.layer for chain in chains for feed in chain[0].feeds} | set(segment.outputs)
    for node in segment.nodes:
        if isinstance(node, Sum) and node.name in needed:
            reasons[node.name] = "passes on graded sums, and netx has no neuron for that"
    return chains, [LeftOut(segment.name, name, reason) for name, reason in reasons.items()]


def _continues(segment: Segment, chain: list[Layer], layer: Layer) -> bool:
    """A chain shows only its last layer, so it ends wherever something else needs the spikes."""
    last = chain[-1].node
    alone = list(segment.graph.successors(last.name)) == [layer.node.name]
    if (
        layer.feeds != (Feed(last.name, last.channels),)
        or not alone
        or last.name in segment.outputs
    ):
        return False
    # While the pipeline fills, a bias alone can fire, and a delay would carry that past the reset.
    restless = any(int(each.bias.max()) * len(chain) > each.node.threshold for each in chain)
    return not (restless and layer.delay.any())


def _layer(segment: Segment, node: Fire) -> Layer:
    feeds, weights, delays = zip(*map(_columns, _unfolded(segment, node.synapses)), strict=True)
    weight, delay = np.hstack(weights), np.hstack(delays)
    bias, fraction = np.divmod(node.bias.astype(int) << node.bias_exponent, 1 << STATE_SHIFT)
    if not fits_netx(weight):
        raise Inexpressible(f"has weights of both signs outside {WEIGHT_MIN}…{WEIGHT_MAX}")
    if delay.max() > DELAY_MAX:
        raise Inexpressible(f"has a delay of {delay.max()} steps, and netx stops at {DELAY_MAX}")
    if fraction.any() or np.any(bias != bias.astype(np.int16)):
        raise Inexpressible(f"needs the bias exponent {node.bias_exponent}, and netx has only 6")
    return Layer(node, feeds, weight, delay, bias)


def _unfolded(segment: Segment, synapses: tuple[Synapse, ...]) -> Iterator[Synapse]:
    """With a shortcut's sum replaced by its own terms, the input is spikes again."""
    for synapse in synapses:
        source = segment[synapse.source]
        plain = synapse.one_to_one and np.all(synapse.weight == 1) and synapse.delay is None
        if isinstance(source, Sum) and plain:
            terms = list(_unfolded(segment, source.synapses))
            if all(each.exponent >= 0 for each in (synapse, *terms)):
                yield from (replace(t, exponent=t.exponent + synapse.exponent) for t in terms)
                continue
        yield synapse


def _columns(synapse: Synapse) -> tuple[Feed, np.ndarray, np.ndarray]:
    """netx has no exponent. It goes into the weights if they have room, else into the input."""
    mantissas = np.diag(synapse.weight) if synapse.one_to_one else synapse.weight
    weight, gain = mantissas * 2.0**synapse.exponent, 1
    if np.any(weight % 1):
        raise Inexpressible(f"needs the weight exponent {synapse.exponent}, which netx ignores")
    if not fits_netx(weight):
        weight, gain = mantissas, 1 << max(synapse.exponent, 0)
    delay = np.broadcast_to(0 if synapse.delay is None else synapse.delay, weight.shape)
    return Feed(synapse.source, weight.shape[1], gain), weight.astype(int), delay * (weight != 0)
