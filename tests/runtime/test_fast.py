"""The fast engine against the reference operators."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from random_graphs import (
    Case,
    limits_case,
    overflow_cases,
    random_case,
    random_inputs,
    weights,
)

from p2s.errors import ProgramError, RangeError
from p2s.program.arithmetic import DECAY_UNITY, INPUT_LIMIT, Widths
from p2s.program.graph import Fire, Input, Pool, Segment, Sum, Synapse
from p2s.runtime.backend import ReferenceBackend
from p2s.runtime.fast import FastBackend, backend, tables, transfer, workspace
from p2s.runtime.fast.plan import Plan


@pytest.fixture
def unaided(monkeypatch):
    """The kernels must give the answer themselves, without handing over to the reference."""
    monkeypatch.setattr(backend, "ReferenceBackend", None)


def assert_exact(case, engine=None):
    for trace in (True, False):  # what is not shown may be stored differently
        found = (engine or FastBackend()).run(case.segment, case.inputs, case.clouds, trace)
        expected = ReferenceBackend().run(case.segment, case.inputs, case.clouds, trace)
        for name, value in expected.values.items():
            np.testing.assert_array_equal(found.values[name], value, name, strict=True)
        np.testing.assert_equal(found.messages, expected.messages)


def assert_same_outcome(case, engine=None):
    """Returns whether the case stays in range."""
    try:
        _ = case.expected
    except RangeError as error:
        with pytest.raises(RangeError) as raised:
            FastBackend().run(case.segment, case.inputs, case.clouds)
        assert str(raised.value) == str(error)
        return False
    assert_exact(case, engine)
    return True


def layer(source, weight, exponent=0, **neuron):
    """A segment in which `source` feeds both a sum and neurons through `weight`."""
    synapses, channels = (Synapse(source.name, weights(weight), exponent),), len(weight)
    neuron = {"threshold": 100, "bias": weights(np.zeros(channels)), **neuron}
    return source, Sum("sum", channels, synapses), Fire("fire", channels, synapses, **neuron)


@pytest.mark.parametrize("widest", [9, 40, 300])
@pytest.mark.parametrize("seed", range(40))
def test_random_graphs(seed, widest, unaided):
    assert_exact(random_case(seed, widest=widest))


@pytest.mark.parametrize("seed", range(20))
def test_tiles_may_cut_across_clouds(seed, unaided, monkeypatch):
    monkeypatch.setattr(workspace, "_MOST_BYTES", 1000 * seed)
    assert_exact(random_case(seed, clouds=7))


@pytest.mark.parametrize("seed", range(20))
def test_inputs_held_over_time(seed):
    case, engine = random_case(seed, steps=3), FastBackend()
    held = {name: np.broadcast_to(value[0], value.shape) for name, value in case.inputs.items()}
    assert_exact(case, engine)
    assert_same_outcome(replace(case, inputs=held), engine)


def test_values_at_the_limits(unaided):
    assert_exact(limits_case())


@pytest.mark.parametrize("quantity", overflow_cases())
def test_overflow_raises_the_references_error(quantity):
    assert not assert_same_outcome(overflow_cases()[quantity])


def test_narrow_chips_overflow_exactly_where_the_reference_does():
    rng, outcomes = np.random.default_rng(0), []
    for seed in range(150):
        case = random_case(seed, widest=20)
        widths = Widths(*map(int, rng.integers((9, 12, 3), (14, 24, 24))))
        outcomes.append(
            assert_same_outcome(replace(case, segment=replace(case.segment, widths=widths)))
        )
    assert 20 < sum(outcomes) < 130


@pytest.mark.parametrize("seed", range(40))
def test_weights_and_values_beyond_any_chip(seed):
    """Sums that would wrap in 32 bits must not pass for small ones."""
    rng = np.random.default_rng(seed)
    high, size = 1 << int(rng.integers(0, 24)), 1 << int(rng.integers(1, 16))
    source = Input("x", 20, True, -high, high) if seed % 4 else Input("x", 20)
    weight = rng.integers(-size, size, (20, 20) if seed % 2 else 20)
    nodes = layer(source, weight, int(rng.integers(-15, 16)), bias_exponent=15)
    segment = Segment("wild", 2, nodes[: 2 + seed % 3], ("sum",), Widths(40, 40, 32))
    assert_same_outcome(Case(segment, random_inputs(segment, 5, seed)))


def test_a_product_that_wraps_to_zero_is_an_overflow():
    nodes = layer(Input("x", 8, True, 0, 1 << 22), [[129] * 4 + [127] * 4])
    inputs = {"x": np.full((1, 1, 8), 1 << 22, np.int32)}
    assert not assert_same_outcome(Case(Segment("wraps", 1, nodes, ("sum",)), inputs))


def test_a_product_of_16_bit_values_that_wraps_to_zero_is_an_overflow():
    nodes = layer(Input("x", 32, True, 0, 1 << 14), [[8191, 8193] * 16])
    inputs = {"x": np.full((1, 1, 32), 1 << 14, np.int32)}
    assert not assert_same_outcome(Case(Segment("wraps", 1, nodes, ("sum",)), inputs))


@pytest.mark.parametrize("excess", [0, 1])
def test_neurons_that_read_a_sum_keep_their_own_limit(excess):
    same = weights([1])
    nodes = (
        Input("x", 1, True, 0, 1 << 20),
        Sum("sum", 1, (Synapse("x", same),)),
        *(Fire(f"fire{n}", 1, (Synapse("sum", same),), 50 * n, weights([0])) for n in range(2)),
    )
    inputs = {"x": np.array([[[20]], [[20]], [[INPUT_LIMIT + excess]]], np.int32)}
    assert assert_same_outcome(Case(Segment("s", 3, nodes, ("fire1",)), inputs)) == (not excess)


def test_graded_values_wider_than_16_bits(unaided):
    nodes = layer(Input("x", 7, True, -(1 << 19), 1 << 19), np.eye(5, 7) * 3 - 1, -7)
    segment = Segment("wide", 2, nodes, ("fire",))
    assert_exact(Case(segment, random_inputs(segment, 9)))


@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize("high", [1, 2])
@pytest.mark.parametrize("least", [-128, 0])
def test_more_events_than_16_bits_can_add(steps, high, least, unaided):
    weight = least + np.random.default_rng(0).integers(0, 256, (130, 1500))
    nodes = layer(Input("x", 1500, high > 1, 0, high), weight, exponent=-2)
    segment = Segment("busy", steps, nodes, ("fire",), Widths(spike_sum=24))
    assert_exact(Case(segment, random_inputs(segment, 6)))


@pytest.mark.parametrize("exponent", [-3, 0, 2])
@pytest.mark.parametrize("threshold", [0, 7, INPUT_LIMIT, INPUT_LIMIT + 1])
def test_neurons_without_memory(exponent, threshold, unaided):
    rng = np.random.default_rng(threshold)
    for bias_exponent, extreme in product((0, 3, 6, 15), (32767, 1)):
        bias = weights([~extreme, extreme, *rng.integers(-40, 40, 60)])
        neuron = {"bias": bias, "bias_exponent": bias_exponent, "voltage_decay": DECAY_UNITY}
        nodes = layer(
            Input("x", 9), rng.integers(-9, 9, (62, 9)), exponent, threshold=threshold, **neuron
        )
        segment = Segment("gate", 2, nodes, ("fire",))
        assert_exact(Case(segment, random_inputs(segment, 50)))


@pytest.fixture
def short_only(unaided, monkeypatch):
    """The 16-bit kernels must give the answer, without a second plan."""

    def planned(*arguments, shortens):
        assert shortens
        made = Plan(*arguments, shortens=shortens)
        assert made.nodes["short"].any()
        return made

    monkeypatch.setattr(transfer, "Plan", planned)


@pytest.mark.parametrize("seed", range(30))
def test_residual_chains_on_rows_that_resemble_their_neighbours(seed, short_only):
    rng = np.random.default_rng(seed)
    inputs, width = (int(size) for size in rng.integers(33, 450, 2))
    steps, rows, high = int(rng.integers(1, 5)), int(rng.integers(1, 70)), 1 + seed % 3

    def matrix(source, size):
        return Synapse(source, weights(rng.integers(-9, 10, (width, size))), int(rng.integers(2)))

    def neurons(name, *synapses):
        bias, decay = weights(rng.integers(-30, 9, width)), int(rng.choice([0, DECAY_UNITY]))
        return Fire(name, width, synapses, int(rng.integers(60)), bias, voltage_decay=decay)

    same = weights(np.ones(width))
    nodes = (
        Input("x", inputs, high > 1, 0, high),
        Sum("first", width, (matrix("x", inputs),)),
        neurons("a", Synapse("first", same)),
        Sum("second", width, (matrix("a", width), Synapse("first", same))),
        neurons("b", Synapse("second", same), matrix("x", inputs), matrix("a", width)),
    )
    usual = rng.random((steps, -(-rows // 12), inputs)) < 0.4
    sent = usual.repeat(12, axis=1)[:, :rows] ^ (rng.random((steps, rows, inputs)) < 0.08)
    values = (sent * rng.integers(1, high + 1, sent.shape)).astype(np.int32)
    assert_exact(Case(Segment("chain", steps, nodes, ("b", "second")), {"x": values}))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("total", [32766, 32767, 32768, 32769, 65535, 65536, 65540])
@pytest.mark.parametrize("parts", [1, 2])
def test_sums_at_the_edge_of_16_bits(sign, total, parts, unaided):
    weight = np.zeros((64, 600), int)
    weight[0] = sign * (total // 600 + (np.arange(600) < total % 600))
    weight[1, 0] = sign  # so that no low bit is spare
    synapses = tuple(
        Synapse("x", weights(weight * (np.arange(600) % parts == part))) for part in range(parts)
    )
    nodes = Input("x", 600), Sum("sum", 64, synapses)
    segment = Segment("edge", 1, nodes, ("sum",), Widths(spike_sum=24))
    assert_exact(Case(segment, {"x": np.ones((1, 9, 600), np.uint8)}))


@pytest.mark.parametrize("sinking", [5, 8, 9, 17, 30])
def test_a_voltage_that_sinks_past_16_bits_and_comes_back(sinking, unaided):
    weight = np.tile([-127, 127], (64, 1))
    neurons = Fire("fire", 64, (Synapse("x", weights(weight), 5),), 100, weights(np.arange(64)))
    spikes = np.zeros((2 * sinking + 3, 1, 2), np.uint8)
    spikes[:sinking, :, 0] = spikes[sinking:, :, 1] = 1
    case = Case(Segment("deep", len(spikes), (Input("x", 2), neurons), ("fire",)), {"x": spikes})
    assert case.expected["fire"].any()
    assert_exact(case)


def swinging(steps, strongest, threshold):
    """Every sequence of sinking, resting and rising by up to `strongest` a step."""
    sizes = np.linspace(1, strongest >> 8, 64).astype(int)
    synapse = Synapse("x", weights(np.stack([-sizes, sizes], axis=1)), 8)
    neurons = Fire("fire", 64, (synapse,), threshold, weights(np.arange(64) % 3 - 1))
    moves = np.array(list(product([(1, 0), (0, 0), (0, 1)], repeat=steps)), np.uint8)
    segment = Segment("swing", steps, (Input("x", 2), neurons), ("fire",))
    return Case(segment, {"x": moves.swapaxes(0, 1)})


@pytest.mark.parametrize("steps", range(1, 8))
@pytest.mark.parametrize("strongest", [8_000, 11_000, 16_500, 32_600])
@pytest.mark.parametrize("threshold", [0, 20_000, 32_766, 32_767, 40_000])
def test_voltages_that_swing_past_16_bits(steps, strongest, threshold, unaided):
    assert_exact(swinging(steps, strongest, threshold))


def test_a_voltage_too_deep_to_come_back_needs_no_32_bits(short_only):
    assert_exact(swinging(3, 32_600, 20_000))


@pytest.mark.parametrize("bits", [7, 8, 15, 16, 23])
@pytest.mark.parametrize("declared", [0, 1, 8])
def test_values_at_the_edge_of_each_byte(bits, declared, unaided):
    """A tile takes as few bytes of each value as it needs, however many its input may have."""
    rng, limit = np.random.default_rng(bits), (1 << bits + declared) + 1
    synapse = Synapse("x", weights(rng.integers(-1, 2, (20, 70))))
    edges = [(0, 1 << bits), (0, (1 << bits) - 1), (-(1 << bits), 1), (-(1 << bits) - 1, 1)]
    for low, high in edges:
        nodes = Input("x", 70, True, -limit if low else 0, limit), Sum("sum", 20, (synapse,))
        values = np.zeros((1, 21, 70), np.int32)
        values[0, :, :3], values[0, 17, 66], values[0, 3, 1] = 1, low, high
        segment = Segment("bytes", 1, nodes, ("sum",), Widths(16, 32, 40))
        assert_exact(Case(segment, {"x": values}))


@pytest.mark.parametrize("seed", range(24))
def test_wide_busy_inputs_whose_rows_have_little_in_common(seed, unaided):
    """They are listed in pages."""
    rng = np.random.default_rng(seed)
    inputs, high, steps = int(rng.integers(449, 2000)), 1 + seed % 3, 1 + seed % 4
    delay = rng.integers(2, size=(1, inputs)) if seed % 5 == 0 else None
    synapses = (Synapse("x", weights(rng.integers(-5, 6, (190, inputs))), 0, delay),)
    neurons = Fire("fire", 190, synapses, 30, weights(np.zeros(190)))
    nodes = Input("x", inputs, high > 1, 0, high), Sum("sum", 190, synapses), neurons
    sent = rng.random((steps, int(rng.integers(1, 40)), inputs)) < rng.uniform(0.07, 0.16)
    values = (sent * rng.integers(1, high + 1, sent.shape)).astype(np.int32)
    assert_exact(Case(Segment("paged", steps, nodes, ("sum", "fire")), {"x": values}))


@pytest.mark.parametrize("inputs", [4096, 32768])
def test_the_last_channels_of_a_very_wide_input(inputs, short_only):
    rng = np.random.default_rng(inputs)
    nodes = layer(Input("x", inputs), rng.integers(-9, 10, (150, inputs)), threshold=5)
    spikes = (rng.random((2, 5, inputs)) < 0.01).astype(np.uint8)
    spikes[:, ::2, -3:] = 1
    assert_exact(Case(Segment("wide", 2, nodes, ("fire",)), {"x": spikes}))


def test_a_long_raster_with_delays(unaided):
    rng = np.random.default_rng(0)
    synapse = Synapse(
        "x", weights(rng.integers(-90, 99, (50, 64))), 0, rng.integers(0, 63, (1, 64))
    )
    neurons = Fire("fire", 50, (synapse,), 900, weights(np.zeros(50)), 6, 1024, 128)
    segment = Segment("raster", 3000, (Input("x", 64), neurons), ("fire",))
    case = Case(segment, random_inputs(segment, 1))
    assert 0.01 < case.expected["fire"].mean() < 0.9
    assert_exact(case)


def test_threads_share_one_engine(unaided):
    segment, engine = random_case(3, widest=100).segment, FastBackend()
    cases = [Case(segment, random_inputs(segment, 240, seed)) for seed in range(12)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda case: assert_exact(case, engine), cases))


def test_inputs_of_any_layout_and_integer_type(unaided):
    case = random_case(5, widest=30)
    inputs = {name: np.asfortranarray(value, np.int64) for name, value in case.inputs.items()}
    assert_exact(replace(case, inputs=inputs))


@pytest.mark.parametrize(
    ("shape", "clouds"),
    [((2, 4, 4), 1), ((3, 4, 3), 1), ((4, 3), 1), ((2, 5, 3), 1), ((2, 6, 3), 2)],
)
def test_inputs_of_the_wrong_shape_are_refused(shape, clouds):
    segment = Segment("s", 2, (Input("x", 3), Pool("any", 3, "x", 2, "any")), ("any",))
    with pytest.raises(ProgramError, match="rows"):
        FastBackend().run(segment, {"x": np.zeros(shape, np.uint8)}, clouds)


def test_a_one_to_one_weight_beyond_the_accumulator_is_an_overflow():
    segment = Segment("s", 1, layer(Input("x", 1), [255]), ("sum",), Widths(spike_sum=8))
    assert not assert_same_outcome(Case(segment, {"x": np.ones((1, 1, 1), np.uint8)}))


@pytest.mark.parametrize("voltage_decay", [0, 1, DECAY_UNITY - 1, DECAY_UNITY])
@pytest.mark.parametrize("steps", [1, 3])
def test_a_product_of_spikes_forgets_as_much_as_its_decay_says(unaided, steps, voltage_decay):
    one = np.ones(8, np.int16)
    synapses = Synapse("a", one), Synapse("b", one)
    gate = Fire("gate", 8, synapses, threshold=0, bias=-one, voltage_decay=voltage_decay)
    segment = Segment("and", steps, (Input("a", 8), Input("b", 8), gate), ("gate",))
    assert_exact(Case(segment, random_inputs(segment, 32, seed=0), clouds=1))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("bits", [16, 24])
def test_a_sum_of_exactly_two_to_the_fifteenth(sign, bits):
    """In 16 bits it is the one value that is its own negative."""
    weight = np.zeros((64, 258), int)
    weight[0] = sign * np.array([127] * 256 + [128] * 2)
    nodes = Input("x", 258), Sum("sum", 64, (Synapse("x", weights(weight)),))
    segment = Segment("edge", 1, nodes, ("sum",), Widths(spike_sum=bits))
    assert assert_same_outcome(Case(segment, {"x": np.ones((1, 1, 258), np.uint8)})) == (bits > 16)


def test_a_voltage_that_sinks_through_the_least_16_bit_value(unaided):
    synapse = Synapse("x", weights(np.full((64, 1), -1)), 10)
    nodes = Input("x", 1), Fire("fire", 64, (synapse,), 100, weights(np.zeros(64)))
    spikes = np.ones((40, 1, 1), np.uint8)
    case = Case(Segment("sinking", 40, nodes, ("fire",)), {"x": spikes})
    assert not case.expected["fire"].any()
    assert_exact(case)


@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize("high", [1, 3])
def test_shared_events_with_delays(held, high, unaided):
    """With 13 rows, teams straddle steps, and a delayed term stops in the middle of one."""
    rng, shape = np.random.default_rng(high), (1 if held else 4, 13, 200)
    synapse = Synapse(
        "x", weights(rng.integers(-9, 10, (130, 200))), 0, rng.integers(0, 4, (1, 200))
    )
    nodes = Input("x", 200, high > 1, 0, high), Sum("sum", 130, (synapse,))
    sent = (rng.random(200) < 0.5) ^ (rng.random(shape) < 0.05)
    values = (sent * rng.integers(1, high + 1, shape)).astype(np.int32)
    inputs = {"x": np.broadcast_to(values, (4, *shape[1:]))}
    assert_exact(Case(Segment("delayed", 4, nodes, ("sum",)), inputs))


@pytest.mark.parametrize(("inputs", "delays"), [(1100, 1), (70, 20)])
def test_few_neurons_that_hear_many_spikes_take_them_as_events(inputs, delays, unaided):
    rng, same = np.random.default_rng(0), weights(np.ones(10))
    weight, delay = weights(rng.integers(-9, 10, (10, inputs))), np.arange(inputs)[None] % delays
    nodes = (
        Input("x", inputs),
        Input("y", 10, True, -9, 9),
        Fire("fire", 10, (Synapse("x", weight, 0, delay), Synapse("y", same)), 20, same),
        Pool("count", 10, "fire", 3, "count"),
    )
    segment = Segment("few", 25, nodes, ("count",))
    assert tables.EVENTS in Plan(segment, (), (), False, True).terms["kind"]
    assert_exact(Case(segment, random_inputs(segment, 6)))
