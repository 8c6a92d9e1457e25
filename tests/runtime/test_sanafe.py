"""Counts, time and energy on Loihi 1 against SANA-FE, which computes its own spikes.

Run with `-s` to see the figures.
"""

from dataclasses import replace

import numpy as np
import pytest
import sanafe
from mapped import chain, changed, counted, estimated, homes, layer, mapped

from p2s.program.graph import Input, Pool, Segment, Synapse
from p2s.program.mapping import pack_program
from p2s.runtime.energy.host import HostCost
from p2s.runtime.energy.prices import Timing

SYNAPSES = {"Dense": "dense", "Sparse": "sparse", "Conv": "conv"}
CORES = 128


def pooled():
    nodes = (
        Input("x", 24),
        layer("local", "x", 24, 48),
        Pool("any", 48, "local", 4, "any"),
        layer("top", "any", 48, 96),
    )
    return Segment("pooled", 1, nodes, ("top",))


def pooled_early():
    nodes = (
        Input("x", 32),
        layer("local", "x", 32, 32),
        Pool("any", 32, "local", 8, "any"),
        layer("wide", "any", 32, 128),
        layer("top", "wide", 128, 64),
    )
    return Segment("pooled early", 1, nodes, ("top",))


def branched():
    main = chain(32, 80, 80, 80)
    last = main.nodes[-1]
    skip = Synapse("layer1", np.full(80, 100, np.int16))
    return replace(main, nodes=(*main.nodes[:-1], replace(last, synapses=(*last.synapses, skip))))


NETWORKS = {
    "dense": (lambda: chain(96, 200, 200, 40), 1),
    "pool": (pooled, 256),
    "shortcut": (branched, 64),
    "funnel": (lambda: chain(32, 16, 160, 24), 64),
    "deep": (lambda: chain(64, 128, 128, 128, 128, 10), 1),
    "early pool": (pooled_early, 128),
}
QUEUEING = {"dense", "funnel", "deep", "early pool"}
"""Spread out, these queue on shared links, and are 21% to 36% quicker by our model."""


def simulate(circuit, splits, sent, steps):
    """SANA-FE's results for `steps` steps of the steady state, by each of its timing models."""
    network, architecture, neurons = sanafe.Network(), sanafe.load_loihi(), {}
    warm_up = steps * -(-16 // steps)
    for population in circuit.populations:
        group = network.create_neuron_group(population.name, population.size)
        neurons[population.name] = [group[number] for number in range(population.size)]
        for number, neuron in enumerate(neurons[population.name]):
            if dynamics := population.dynamics:
                bias = np.broadcast_to(dynamics.bias, population.channels)[
                    number % population.channels
                ]
                settings = {"threshold": dynamics.threshold + 0.5, "bias": float(bias)}
                settings |= {"leak_decay": 0.0, "force_update": True}
                neuron.set_attributes("loihi_lif", model_attributes=settings)
            else:
                train = np.resize(
                    sent[population.name].reshape(steps, -1)[:, number], warm_up + 2 * steps
                )
                unit = f"loihi_inputs[{number % 1024}]"
                neuron.set_attributes(unit, model_attributes={"spikes": train.tolist()})
    for connection in circuit.connections:
        matrix, unit = connection.matrix().tocoo(), f"loihi_{SYNAPSES[connection.process]}_synapse"
        sources, targets = neurons[connection.source.name], neurons[connection.target.name]
        for row, column, weight in zip(matrix.row, matrix.col, matrix.data, strict=True):
            sources[column].connect_to_neuron(targets[row], {"weight": float(weight)}, unit)
    used = sum(split.places.size for split in splits.values())
    for name, members in neurons.items():
        spare = np.linspace(used, CORES, len(members), endpoint=False).astype(int)
        for neuron, core in zip(
            members, homes(splits[name]) if name in splits else spare, strict=True
        ):
            neuron.map_to_core(architecture.tiles[core // 4].cores[core % 4])
    chip = sanafe.SpikingChip(architecture)
    chip.load(network)
    chip.sim(warm_up, timing_model="simple")
    return [chip.sim(steps, timing_model=model) for model in ("simple", "detailed")]


@pytest.mark.parametrize("cores", ["packed", "spread"])
@pytest.mark.parametrize("name", NETWORKS)
def test_counts_are_exact_and_costs_are_close(name, cores):
    build, rows = NETWORKS[name]
    program, values = mapped([build()], rows, "loihi1", optimize="energy")
    program = pack_program(program) if cores == "packed" else program
    circuit, splits, sent, events = counted(program, values)
    simple, detailed = simulate(circuit, splits, sent, events.steps)

    assert detailed["spikes"] == sum(ops.sum() for ops in events.ops.values()) > 0
    assert detailed["packets_sent"] == events.messages_in.sum()
    assert detailed["neurons_fired"] == events.spikes.sum() + sent["x"].sum()

    estimate = estimated(program, values)
    cost, high = (estimate.cost(HostCost(0), bound) for bound in ("nominal", "high"))
    energy = cost.dynamic_j / detailed["energy"]["total"] - 1
    unhindered = Timing(events, changed("loihi1", time={"back_pressure": 0.0}), chips=1)
    by_simple = unhindered.step_s.sum() / simple["sim_time"] - 1  # that model has no queues
    by_detailed, upper = (each.chip_time_s / detailed["sim_time"] - 1 for each in (cost, high))
    print(
        f"\n{name}, {cores} on {len(events.places)} cores: energy {energy:+.1%}; time: detailed "
        f"{by_detailed:+.0%}, {upper:+.0%} at our upper bound; simple {by_simple:+.0%}"
    )
    assert abs(energy) < 0.05
    assert abs(by_simple) < 0.25
    assert abs(by_detailed) < (0.45 if name in QUEUEING and cores == "spread" else 0.25)
    assert upper > -0.1
