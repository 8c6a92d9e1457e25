"""Programs of bare segments, for the mapper and the cost model."""

from itertools import pairwise

import numpy as np
from random_graphs import random_inputs

from p2s.hw_profiles import Target, load_target
from p2s.program.circuit import Activity, lower
from p2s.program.graph import Fire, Input, Segment, Synapse
from p2s.program.mapping import map_program
from p2s.program.program import ChipStage, Program, Tensor
from p2s.program.reference import run_segment
from p2s.runtime.energy.estimate import Estimate
from p2s.runtime.energy.events import Events


def changed(name="loihi2", **sections):
    """A bundled target with other figures, as in `changed(core={"neurons": 8})`."""
    record = load_target(name).model_dump()
    for heading, figures in sections.items():
        record[heading] |= figures
        record["provenance"] |= {f"{heading}.{key}": {"source": "test"} for key in figures}
    return Target.model_validate(record)


def layer(name, source, inputs, channels, seed=0):
    """Neurons behind full random weights, which fire about one time in five."""
    rng = np.random.default_rng([seed, inputs, channels])
    weight = 2 * rng.integers(1, 64, (channels, inputs)) * rng.choice([-1, 1], (channels, inputs))
    synapse = Synapse(source, weight.astype(np.int16))
    bias = rng.integers(-9, 10, channels).astype(np.int16)
    return Fire(name, channels, (synapse,), int(30 * inputs**0.5), bias)


def chain(*widths, name="chain", steps=1):
    nodes = [Input("x", widths[0])]
    for number, sizes in enumerate(pairwise(widths), 1):
        nodes.append(layer(f"layer{number}", nodes[-1].name, *sizes, seed=number))
    return Segment(name, steps, tuple(nodes), (nodes[-1].name,))


def unmapped(segments, rows, target="loihi2"):
    stages = tuple(ChipStage(segment, (), (), rows) for segment in segments)
    record = load_target(target).model_dump(mode="json")
    return Program("test", "tensor", (Tensor("x", (1,)),), "y", stages, record)


def values_of(segments, rows):
    return {each.name: run_segment(each, random_inputs(each, rows)) for each in segments}


def mapped(segments, rows, target="loihi2", **options):
    """The mapped program, and the values that it was mapped for."""
    values = values_of(segments, rows)
    return map_program(unmapped(segments, rows, target), [values], **options), values


def estimated(program, values):
    estimate = Estimate(program)
    estimate.add(values)
    return estimate


def counted(program, values):
    """The first segment's circuit, cores, messages and events."""
    stage = program.chip_stages[0]
    circuit, splits = (
        lower(stage.segment, stage.lanes),
        program.core_map.segments[stage.segment.name],
    )
    sent = Activity(values[stage.segment.name]).sent(circuit)
    return circuit, splits, sent, Events(circuit, splits, sent, Target(**program.target).chip)


def homes(split):
    """The core of each neuron, lane by lane."""
    by_lane = split.places.repeat(np.diff(split.lanes), axis=0)
    return by_lane.repeat(np.diff(split.channels), axis=1).ravel()


def stored(connection):
    """Whether each [target, source] pair of neurons has a synapse in memory, be it zero."""
    if connection.process == "Sparse":
        return connection.matrix().toarray() != 0
    return np.kron(np.eye(connection.copies), np.ones(connection.weight.shape)) != 0
