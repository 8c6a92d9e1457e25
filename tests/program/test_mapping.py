from collections import Counter, defaultdict

import numpy as np
import pytest
from mapped import chain, changed, counted, estimated, homes, mapped, stored, unmapped, values_of
from random_graphs import random_case

from p2s.errors import TargetError
from p2s.hw_profiles import Target
from p2s.program.circuit import lower
from p2s.program.graph import Fire, Input, Pool, Segment, Sum, Synapse
from p2s.program.mapping import OBJECTIVES, map_program, pack_program
from p2s.program.reference import run_segment
from p2s.runtime.energy.host import HostCost

NO_HOST = HostCost(0)


def recount(program):
    """What each core of each load holds, neuron by neuron, from the whole weight matrices."""
    target, stages = Target(**program.target), {s.segment.name: s for s in program.chip_stages}
    for load in program.core_map.loads:
        held, owners = defaultdict(Counter), {}
        for name in load:
            circuit = lower(stages[name].segment, stages[name].lanes)
            cores = {key: homes(split) for key, split in program.core_map.segments[name].items()}
            assert {key: len(at) for key, at in cores.items()} == {
                population.name: population.size for population in circuit.on_chip
            }
            for key, at in cores.items():
                for core in at:
                    assert owners.setdefault(core, (name, key)) == (name, key)
                    held[core].update(neurons=1, output_axons=key in circuit.segment.outputs)
            for connection in circuit.connections:
                _add_connection(held, connection, cores, target)
        assert 0 <= min(held) <= max(held) < program.core_map.chips * target.chip.cores
        for amounts in held.values():
            yield dict(amounts, total_words=sum(amounts.values()))


def _add_connection(held, connection, cores, target):
    present, receivers = stored(connection), cores[connection.target.name]
    bits = 8 + int(np.max(connection.delay)).bit_length()
    destinations = np.zeros(connection.source.size, int)
    for core in np.unique(receivers):
        rows = present[receivers == core].sum(axis=0)
        destinations += rows > 0
        if connection.process == "Conv":
            words = connection.source.channels * -(-rows.max() * bits // 64)
            held[core].update(synapse_words=words, input_axons=2)
        else:
            words = (rows[rows > 0] * (bits + 12) // 64 + 1).sum()
            held[core].update(synapse_words=words, input_axons=np.count_nonzero(rows))
    for neuron, core in enumerate(cores.get(connection.source.name, ())):
        held[core]["output_axons"] += (
            destinations[neuron] if target.core.axon_per_destination else 1
        )


def assert_within_limits(program):
    for amounts in recount(program):
        for resource, amount in amounts.items():
            assert amount <= (program.target["core"][resource] or amount), resource


@pytest.mark.parametrize("seed", range(90))
def test_every_core_of_a_random_graph_is_within_tight_limits(seed):
    rng, case = np.random.default_rng(seed), random_case(seed, widest=24)
    core = {
        "neurons": int(rng.integers(3, 60)),
        "synapse_words": int(rng.integers(150, 400)),
        "input_axons": int(rng.integers(150, 300)),
        "output_axons": int(rng.integers(80, 200)),
        "total_words": int(rng.integers(400, 600)),
        "axon_per_destination": bool(seed % 2),
    }
    target = changed(core=core, chip={"cores": 30}, time={"barrier_ns": 10.0})
    rows = case.inputs[case.segment.inputs[0].name].shape[1]
    program, traces = unmapped([case.segment], rows, target), [{case.segment.name: case.expected}]
    program = map_program(program, traces, optimize=OBJECTIVES[seed % 3])
    assert_within_limits(program)
    assert_within_limits(pack_program(program))


@pytest.mark.parametrize(
    ("resource", "need"),
    [("neurons", 50), ("synapse_words", 40 * 16), ("output_axons", 50), ("total_words", 780)],
)
def test_a_layer_at_a_limit_takes_one_core_and_one_past_it_takes_two(resource, need):
    for limit, cores in ((need, 1), (need - 1, 2)):
        program, _ = mapped([chain(40, 50)], 1, changed(core={resource: limit}))
        assert program.core_map.cores == cores
        assert_within_limits(program)


@pytest.mark.parametrize(
    ("resource", "need", "words"),
    [
        ("input_axons", 40, "input axons"),
        ("synapse_words", 40, "words of synapse memory"),
        ("total_words", 82, "words of memory in all"),
    ],
)
def test_a_neuron_one_past_a_limit_is_refused_with_need_and_limit(resource, need, words):
    assert_within_limits(mapped([chain(40, 3)], 1, changed(core={resource: need}))[0])
    message = f"layer1: one neuron needs {need} {words}, and a core of loihi2 has {need - 1}; let"
    with pytest.raises(TargetError, match=message):
        mapped([chain(40, 3)], 1, changed(core={resource: need - 1}))


def test_loihi_1_needs_an_output_axon_for_each_core_reached():
    segments = [chain(4, 2, 30)]
    program, _ = mapped(segments, 1, changed("loihi1", core={"neurons": 3, "output_axons": 10}))
    assert program.core_map.cores == 2 + 10
    with pytest.raises(TargetError, match="layer1: one neuron needs 10 output axons"):
        mapped(segments, 1, changed("loihi1", core={"neurons": 3, "output_axons": 9}))


def test_loihi_1_refuses_graded_spikes():
    nodes = (Input("x", 2), Sum("total", 2, (Synapse("x", np.ones(2, np.int16)),)))
    with pytest.raises(TargetError, match="graded spikes"):
        mapped([Segment("graded", 1, nodes, ("total",))], 4, "loihi1")


def test_a_chip_holds_120_cores_and_one_more_is_refused_or_takes_another_chip():
    one_each = {"core": {"neurons": 1}}
    assert mapped([chain(4, 120)], 1, changed("oheo-gulch", **one_each))[0].core_map.chips == 1
    assert mapped([chain(4, 121)], 1, changed(**one_each))[0].core_map.chips == 2
    with pytest.raises(TargetError, match=r"needs 121 cores .* has 120; use a board with 2 chips"):
        mapped([chain(4, 121)], 1, changed("oheo-gulch", **one_each))
    with pytest.raises(TargetError, match="raise --max-chips to 2"):
        mapped([chain(4, 121)], 1, changed(**one_each), max_chips=1)


def test_segments_that_do_not_fit_together_are_reloaded_and_pay_for_it():
    segments = [chain(4, 50, name=name) for name in "abc"]
    target = changed(core={"neurons": 1})
    together, values = mapped(segments, 1, target)
    apart, _ = mapped(segments, 1, target, max_chips=1)
    assert (together.core_map.loads, together.core_map.chips) == ((("a", "b", "c"),), 2)
    assert (apart.core_map.loads, apart.core_map.cores) == ((("a", "b"), ("c",)), 100)
    assert_within_limits(apart)
    assert pack_program(apart).core_map.loads == apart.core_map.loads
    assert estimated(together, values).cost(NO_HOST).reload_s == 0
    cost = estimated(apart, values).cost(NO_HOST)
    assert cost.latency_s > cost.reload_s == pytest.approx(150 * 0.2)
    assert cost.system_energy_j > 0.23 * cost.reload_s


def test_each_objective_wins_at_its_own_measure():
    segments, costs, cores = [chain(64, 128, 128, 32)], {}, {}
    for objective in OBJECTIVES:
        program, values = mapped(segments, 256, optimize=objective)
        costs[objective] = estimated(program, values).cost(NO_HOST)
        cores[objective] = program.core_map.cores
    assert min(costs, key=lambda name: costs[name].latency_s) == "latency"
    assert min(costs, key=lambda name: costs[name].chip_energy_j) == "energy"
    assert min(cores, key=cores.get) == "cores"
    naive = estimated(pack_program(program, one_lane=True), values).cost(NO_HOST)
    best = costs["energy"]
    assert naive.chip_energy_j * naive.chip_time_s > 2 * best.chip_energy_j * best.chip_time_s


def test_the_host_is_given_no_more_outputs_than_it_can_hear():
    for counters, lanes in ((64 * 8, 8), (64 * 8 - 1, 4)):
        target = changed(embedded={"outputs_per_chip": counters})
        program, _ = mapped([chain(8, 64)], 1024, target, optimize="latency")
        assert program.chip_stages[0].lanes == lanes


def test_the_fewest_cores_are_not_bought_with_outputs_that_the_host_cannot_hear():
    """With a lane for each row, the count needs no carry and no clock."""
    nodes = (*chain(8, 64).nodes, Pool("count", 64, "layer1", 32, "count"))
    segments = [Segment("counted", 1, nodes, ("layer1", "count"))]
    for counters, lanes in ((33 * 64, 32), (33 * 64 - 1, 1)):
        target = changed(embedded={"outputs_per_chip": counters})
        assert mapped(segments, 32, target, optimize="cores")[0].chip_stages[0].lanes == lanes


def test_a_busy_segment_gets_the_cores_that_a_quiet_one_does_not_need():
    segments = [chain(256, 256, name=name) for name in ("busy", "quiet")]
    values = values_of(segments, 64)
    values["quiet"] = run_segment(segments[1], {"x": values["quiet"]["x"] * (np.arange(256) < 4)})
    core_map = map_program(unmapped(segments, 64, changed(chip={"cores": 20})), [values]).core_map
    assert core_map.cores_of("busy") >= 3 * core_map.cores_of("quiet")


def test_cuts_follow_the_work_and_not_the_neurons():
    weight = np.full((64, 200), 2, np.int16)
    weight[16:, 20:] = 0
    nodes = (Input("x", 200), Fire("y", 64, (Synapse("x", weight),), 9, np.zeros(64, np.int16)))
    target = changed(chip={"cores": 4}, time={"barrier_ns": 10.0})
    program, values = mapped(
        [Segment("s", 8, nodes, ("y",))], 1, target, optimize="energy", max_chips=1
    )
    ops = counted(program, values)[3].ops["dense"].sum(axis=0)
    assert len(ops) == 4
    assert ops.max() < 1.2 * ops.mean()  # even cuts would give one core 3.1 times the mean


def test_placement_shortens_paths_and_keeps_lanes_on_one_chip():
    target = changed(core={"neurons": 64}, chip={"cores": 48})
    program, values = mapped([chain(*[64] * 7)], 512, target, optimize="latency", max_chips=4)
    assert program.core_map.chips > 1
    placed, packed = (counted(each, values)[3] for each in (program, pack_program(program)))
    assert placed.hops_x.sum() + placed.hops_y.sum() < (packed.hops_x + packed.hops_y).sum() / 3
    assert placed.chip_load.sum() < packed.chip_load.sum() / 3


def test_a_map_is_repeatable():
    program, values = mapped([chain(32, 300, 64)], 64)
    again = map_program(program, [values]).core_map
    for name, split in program.core_map.segments["chain"].items():
        np.testing.assert_array_equal(homes(again.segments["chain"][name]), homes(split))


def test_a_program_with_nothing_for_the_chip_takes_no_chip():
    core_map = map_program(unmapped([], 1), []).core_map
    assert (core_map.cores, core_map.chips) == (0, 0)


@pytest.mark.parametrize("options", [{"optimize": "speed"}, {"max_chips": 0}])
def test_bad_options_are_refused(options):
    with pytest.raises(TargetError, match="cannot"):
        mapped([chain(2, 2)], 1, **options)
