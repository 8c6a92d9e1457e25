"""What a rectangle of neurons takes of a core, by the rules that Intel's compiler tables imply.

Sizes may be arrays, so that all ways to cut a population are weighed at once.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from p2s.hw_profiles.schema import Core, Target
from p2s.program.circuit import Circuit, Connection, Population
from p2s.program.core_map import Splits

Usage = dict[str, Any]
"""Amounts under the names of the profile's limits, such as "synapse_words"."""

RESOURCES = {
    "neurons": "neurons",
    "synapse_words": "words of synapse memory",
    "input_axons": "input axons",
    "output_axons": "output axons",
    "total_words": "words of memory in all",
}

CONV_AXONS = 2
"""All inputs of a `Conv` share their axons: Intel's tables show one or two."""


def limits(core: Core) -> dict[str, int]:
    return {name: limit for name in RESOURCES if (limit := getattr(core, name)) is not None}


def row_words(synapses: Any, bits: int, core: Core) -> Any:
    """The words that hold one input axon's `synapses` weights of `bits` bits."""
    return synapses * (bits + core.synapse_overhead_bits) // core.word_bits + 1


def shared_row_words(channels: Any, bits: int, core: Core) -> Any:
    """The same for a `Conv`, whose weights need no addresses."""
    return -(-channels * bits // core.word_bits)


def core_usage(neurons: Any, synapse_words: Any, input_axons: Any, output_axons: Any) -> Usage:
    amounts = [neurons, synapse_words, input_axons, output_axons]
    return dict(zip(RESOURCES, [*amounts, sum(amounts)], strict=True))


def usage(
    circuit: Circuit,
    population: Population,
    lanes: Any,
    channels: Any,
    reached: Any,
    target: Target,
) -> Usage:
    """What a core needs for any `lanes` × `channels` of `population`.

    Each neuron's messages go to `reached` cores. The figures are exact, except that `Sparse`
    matrices are taken to be everywhere as full as their fullest row and column.
    """
    words = axons = 0
    for connection in circuit.into(population.name):
        more_words, more_axons = _synapse_memory(connection, lanes, channels, target)
        words, axons = words + more_words, axons + more_axons
    fan = reached if target.core.axon_per_destination else len(circuit.out_of(population.name))
    to_host = population.name in circuit.segment.outputs
    return core_usage(lanes * channels, words, axons, lanes * channels * (fan + to_host))


def fullest_core(circuit: Circuit, population: Population, splits: Splits, target: Target) -> Usage:
    """What the largest of a mapped population's cores needs."""
    split = splits[population.name]
    cuts = {name: other.places.shape for name, other in splits.items()}
    lanes, channels = np.diff(split.lanes).max(), np.diff(split.channels).max()
    reached = cores_reached(circuit, population, cuts)
    return usage(circuit, population, lanes, channels, reached, target)


def cores_reached(
    circuit: Circuit, population: Population, cuts: Mapping[str, tuple[Any, ...]]
) -> Any:
    """The most cores that one neuron sends to, given its targets' lane groups and channel parts."""
    total = 0
    for connection in circuit.out_of(population.name):
        # Within a loop, a target may not be cut yet. At worst each neuron gets a core.
        groups, parts = cuts.get(connection.target.name, (1, connection.target.channels))
        if connection.process == "Sparse":
            parts = np.minimum(parts, _widest(connection.weight)[1])
        total = total + parts * (groups if population.lanes < connection.target.lanes else 1)
    return total


def _synapse_memory(
    connection: Connection, lanes: Any, channels: Any, target: Target
) -> tuple[Any, Any]:
    """Synapse words and input axons."""
    core, inputs = target.core, connection.source.channels
    bits = target.arithmetic.weight_bits + int(np.max(connection.delay)).bit_length()
    if connection.process == "Conv":
        return inputs * shared_row_words(channels, bits, core), CONV_AXONS
    if connection.process != "Sparse":
        return inputs * row_words(channels, bits, core), inputs
    fan_in, fan_out = _widest(connection.weight)
    sending_lanes = lanes * connection.source.lanes // connection.target.lanes
    copies = 1
    if connection.source.lanes < connection.target.lanes:
        sending_lanes, copies = 1, lanes
    axons = np.minimum(inputs, channels * fan_in)
    by_axon = axons * row_words(copies * np.minimum(channels, fan_out), bits, core)
    by_synapse = axons + row_words(copies * channels * fan_in, bits, core) - 1
    return sending_lanes * np.minimum(by_axon, by_synapse), sending_lanes * axons


def _widest(weight: np.ndarray) -> tuple[int, int]:
    """The most non-zero weights into one channel, and out of one."""
    if weight.ndim == 1:
        return 1, 1
    present = weight != 0
    return int(present.sum(axis=1).max()), int(present.sum(axis=0).max())
