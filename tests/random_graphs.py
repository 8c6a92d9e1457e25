"""Seeded segments, with inputs, for comparing back ends. All are legal on Loihi 2."""

from dataclasses import dataclass
from math import lcm

import numpy as np

from p2s.errors import RangeError
from p2s.program.arithmetic import DECAY_UNITY, INPUT_LIMIT, STATE_SHIFT, signed_limit
from p2s.program.graph import Fire, Input, Pool, Segment, Sum, Synapse, is_graded, sources
from p2s.program.reference import evaluate, run_segment

CLOUD_ROWS = 12
"""Every period in a random segment divides this."""


@dataclass(frozen=True)
class Case:
    segment: Segment
    inputs: dict[str, np.ndarray]
    clouds: int = 1

    @property
    def expected(self):
        return run_segment(self.segment, self.inputs)


def random_case(seed, *, steps=None, nodes=None, widest=9, clouds=None):
    """A branching segment and inputs that stay in range, and that make its neurons fire."""
    rng = np.random.default_rng(seed)
    steps = steps or int(rng.choice([1, 1, 2, 3, 4, 5]))
    clouds = clouds or int(rng.integers(1, 4))
    rows = clouds * CLOUD_ROWS * int(rng.integers(1, 3))
    graph, values = [], {}

    def add(node):
        values[node.name] = evaluate(Segment("", steps, (*graph, node), (node.name,)), node, values)
        graph.append(node)

    def add_input(period):
        node = _input(rng, f"in{len(graph)}", int(rng.integers(1, widest + 1)), period)
        values[node.name] = _input_values(rng, node, steps, rows)
        add(node)

    add_input(1)
    wanted = nodes or int(rng.integers(2, 9))
    while sum(not isinstance(node, Input) for node in graph) < wanted:
        segment = Segment("", steps, tuple(graph), (graph[0].name,))
        source = graph[-1] if rng.random() < 0.6 else graph[rng.integers(len(graph))]
        period = segment.periods[source.name]
        draw = rng.random()
        if draw < 0.12:
            add_input(period)
        elif draw < 0.4 and not is_graded(source):
            run = int(rng.choice([n for n in (1, 2, 3, 4, 6) if CLOUD_ROWS % (period * n) == 0]))
            mode = str(rng.choice(["any", "count"]))
            add(Pool(f"pool{len(graph)}", source.channels, source.name, run, mode))
        else:
            try:
                add(_neurons(rng, segment, source, values, widest))
            except RangeError:
                continue

    used = {name for node in graph for name in sources(node)}
    graph = [node for node in graph if node.name in used or not isinstance(node, Input)]
    inner = [node.name for node in graph if not isinstance(node, Input)]
    outputs = tuple(name for name in inner if name not in used or rng.random() < 0.2)
    segment = Segment(f"random{seed}", steps, tuple(graph), outputs)
    return Case(segment, {node.name: values[node.name] for node in segment.inputs}, clouds)


def random_inputs(segment, rows, seed=0):
    """Inputs for any segment. `rows` is rounded up to a whole number of every period."""
    rng = np.random.default_rng(seed)
    unit = lcm(*segment.periods.values())
    rows = -(-rows // unit) * unit
    return {node.name: _input_values(rng, node, segment.steps, rows) for node in segment.inputs}


def limits_case():
    """Every width filled to its last value, and a voltage held at its negative limit."""
    top = signed_limit(24)
    all_on = np.ones((3, 4, 129), np.uint8)
    all_on[:, 1] = 0
    wide = np.array([top, -top, 1, -1], np.int32)[None, :, None].repeat(3, axis=0)
    strong = np.full((3, 4, 1), INPUT_LIMIT, np.int32)
    strong[:2, 1:3] *= -1
    strong[:, 3] -= 1
    brimful = weights([[255] * 128 + [127]])  # adds up to 2 ** 15 - 1
    nodes = (
        Input("spikes", 129),
        Input("wide", 1, graded=True, low=-top, high=top),
        Input("strong", 1, graded=True, low=-INPUT_LIMIT, high=INPUT_LIMIT),
        Sum("highest", 1, (Synapse("spikes", brimful),)),
        Sum("lowest", 1, (Synapse("spikes", -brimful, exponent=7),)),
        Sum("passed", 1, (Synapse("wide", weights([1])),)),
        Sum("floored", 1, (Synapse("passed", weights([-1]), exponent=-8),)),
        Fire("saturated", 1, (Synapse("strong", weights([1])),), INPUT_LIMIT - 1, weights([0])),
        Fire(
            "biased",
            2,
            (Synapse("highest", weights([[0], [-2]]), -8),),
            0,
            weights([-4096, 4095]),
            7,
        ),
    )
    segment = Segment("limits", 3, nodes, ("lowest", "floored", "saturated", "biased"))
    return Case(segment, {"spikes": all_on, "wide": wide, "strong": strong})


def overflow_cases():
    """For each quantity that has a width, a case that passes it by one in the node `culprit`."""

    def case(source, value, node):
        after = Sum("after", 1, (Synapse("culprit", weights([1])),))
        dtype = np.int32 if source.graded else np.uint8
        inputs = {"x": np.full((1, 2, source.channels), value, dtype)}
        return Case(Segment("overflow", 1, (source, node, after), ("after",)), inputs)

    graded = Input("x", 1, graded=True, low=-(1 << 22), high=1 << 22)
    same, double = Synapse("x", weights([1])), Synapse("x", weights([2]), exponent=-1)
    all_spikes = Synapse("x", weights([[128] * 256]))
    return {
        "input": case(graded, (1 << 22) + 1, Sum("culprit", 1, (same,))),
        "spike sum": case(Input("x", 256), 1, Sum("culprit", 1, (all_spikes,))),
        "graded sum": case(graded, 1 << 22, Sum("culprit", 1, (double,))),
        "graded value": case(graded, -(1 << 22), Sum("culprit", 1, (same, same))),
        "current": case(graded, INPUT_LIMIT + 1, Fire("culprit", 1, (same,), 5, weights([0]))),
    }


def weights(values):
    return np.array(values, np.int16)


def _input(rng, name, channels, period):
    if rng.random() < 0.6:
        return Input(name, channels, period=period)
    high = int(rng.choice([3, 127, 2000]))
    return Input(name, channels, True, -high if rng.random() < 0.7 else 0, high, period)


def _input_values(rng, node, steps, rows):
    shape = (steps, rows // node.period, node.channels)
    if not node.graded:
        return (rng.random(shape) < rng.uniform(0.1, 0.6)).astype(np.uint8)
    values = rng.integers(node.low, node.high + 1, shape) * (rng.random(shape) < 0.8)
    values.flat[0], values.flat[-1] = node.low, node.high
    return values.astype(np.int32)


def _neurons(rng, segment, source, values, widest):
    channels = source.channels if rng.random() < 0.4 else int(rng.integers(1, widest + 1))
    period = segment.periods[source.name]
    peers = [node for node in segment.nodes if segment.periods[node.name] == period]
    chosen = [source, *(peers[i] for i in rng.integers(len(peers), size=rng.integers(3)))]
    synapses = tuple(_synapse(rng, peer, channels, segment.steps) for peer in chosen)
    summed = Sum(f"sum{len(segment.nodes)}", channels, synapses)
    if rng.random() < 0.3:
        return summed

    # The threshold is a potential that some neuron reaches exactly, on its first step.
    arriving = evaluate(segment, summed, values)
    spread = int(min(np.abs(arriving).mean() + 1, 4095))
    bias = rng.integers(-spread, spread + 1, channels) * (rng.random() < 0.8)
    exponent = int(rng.choice([STATE_SHIFT] * 4 + [0, 3, 7]))
    potentials = arriving[0] + (bias << exponent >> STATE_SHIFT)
    threshold = int(np.clip(np.quantile(potentials, 0.6, method="nearest"), 0, INPUT_LIMIT))
    return Fire(
        f"fire{len(segment.nodes)}",
        channels,
        synapses,
        threshold,
        weights(bias),
        exponent,
        current_decay=int(rng.choice([DECAY_UNITY] * 3 + [1, 1500, 4095])),
        voltage_decay=int(rng.choice([0, 0, 1, 700, 2048, DECAY_UNITY])),
    )


def _synapse(rng, source, channels, steps):
    one_to_one = source.channels == channels and rng.random() < 0.6
    shape = (channels,) if one_to_one else (channels, source.channels)
    mixed = 2 * rng.integers(-128, 128, shape)
    mixed.flat[0], mixed.flat[-1] = 254, -256
    kinds = [mixed, mixed, rng.integers(0, 256, shape), -rng.integers(0, 256, shape)]
    weight = kinds[rng.integers(4)] * (rng.random(shape) < 0.85)
    exponent = int(rng.choice([0, 0, 0, -1, -3, -8, 2]))
    if one_to_one and rng.random() < 0.5:
        weight, exponent = np.ones(shape), 0
    delay = None
    if rng.random() < 0.25:
        delay = rng.integers(0, steps + 1, [size if rng.random() < 0.6 else 1 for size in shape])
    return Synapse(source.name, weights(weight), exponent, delay)
