"""Spike accumulation against the rate at which one core can add 16-bit integers at all."""

import statistics
from collections.abc import Iterator
from functools import partial

import numpy as np
from numba import njit

from benchmarks.measure import Goal, Row, figure, race
from p2s.jit import inline
from p2s.jit.lanes import greatest, keep_rolled
from p2s.jit.memory import load
from p2s.program.graph import Fire, Input, Segment, Synapse
from p2s.runtime.fast import FastBackend, weights

GOAL = Goal("Spike accumulation, share of the peak", 0.4, 0.7)
CASES = ((1024, 0.066), (1024, 0.2), (1500, 0.1))  # width, firing rate
_ROWS, _ADDS = 2048, 1 << 29
_TABLE = 8192  # int16 values, few enough for any first-level cache


def rows(threads: int) -> Iterator[Row]:
    table = weights.aligned(np.random.default_rng(0).integers(-99, 99, _TABLE, np.int16))
    peaks = {"in registers": _in_registers, "from the first-level cache": _from_cache}
    for width, rate in CASES:
        layer, operations = _layer(width, rate)
        calls = {
            (name, lanes): partial(kernel, table, lanes)
            for name, kernel in peaks.items()
            for lanes in (64, 128, 256)  # one of them suits the processor's registers
        }
        seconds = race({"p2s": layer, **calls})
        ours = operations / np.array(seconds.pop("p2s"))
        for name in peaks:
            peak = _ADDS / np.min([got for key, got in seconds.items() if key[0] == name], axis=0)
            case = f"{width:,} × {width:,} at {rate:.1%}, with its neurons"
            yield Row(GOAL, case, _rate(ours), f"adds {name} {_rate(peak)}", tuple(ours / peak))


def _rate(per_second: np.ndarray) -> str:
    return f"{figure(statistics.median(per_second) / 1e9)} G/s"


def _layer(width: int, rate: float) -> tuple[partial, int]:
    """A call that runs one layer and counts its spikes, and its synaptic operations."""
    rng = np.random.default_rng(0)
    weight = 2 * rng.normal(0, 30, (width, width)).clip(-128, 127).astype(np.int16)
    neurons = Fire("out", width, (Synapse("in", weight),), 500, np.zeros(width, np.int16))
    segment = Segment("layer", 1, (Input("in", width), neurons), ("out",))
    spikes = (rng.random((1, _ROWS, width)) < rate).astype(np.uint8)
    return partial(FastBackend().run, segment, {"in": spikes}, 1), int(spikes.sum()) * width


@njit
def _in_registers(table: np.ndarray, lanes: int) -> int:
    if lanes == 64:
        return _add_registers(table, 64)
    return _add_registers(table, 128) if lanes == 128 else _add_registers(table, 256)


@njit
def _from_cache(table: np.ndarray, lanes: int) -> int:
    if lanes == 64:
        return _add_table(table, 64)
    return _add_table(table, 128) if lanes == 128 else _add_table(table, 256)


@inline
def _add_registers(table: np.ndarray, lanes: int) -> int:
    one, other = load(table, 0, lanes), load(table, lanes, lanes)
    for _ in range(_ADDS // (2 * lanes)):
        one += other
        other += one
        keep_rolled()
    return greatest(other)


@inline
def _add_table(table: np.ndarray, lanes: int) -> int:
    total = load(table, 0, lanes)
    for index in range(0, _ADDS, lanes):
        total += load(table, index & (_TABLE - 1), lanes)
        keep_rolled()
    return greatest(total)
