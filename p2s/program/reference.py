"""What each node means, in plain NumPy. Every back end must give these values, bit for bit."""

from collections.abc import Mapping

import numpy as np

from p2s.errors import RangeError
from p2s.program.arithmetic import STATE_LIMIT, STATE_SHIFT, decay, shift, signed_limit
from p2s.program.graph import Fire, Input, Node, Pool, Segment, Synapse, is_graded

Values = Mapping[str, np.ndarray]


def run_segment(segment: Segment, inputs: Values) -> dict[str, np.ndarray]:
    """The value of every node, by name."""
    values = dict(inputs)
    for node in segment.nodes:
        values[node.name] = evaluate(segment, node, values)
    return values


def evaluate(segment: Segment, node: Node, values: Values) -> np.ndarray:
    """The value of `node`, given those of its sources. Raises `RangeError` on any overflow."""
    if isinstance(node, Input):
        value = values[node.name]
        check_range(node.name, "input", value, node.low, node.high)
    elif isinstance(node, Pool):
        runs = values[node.source].reshape(segment.steps, -1, node.run, node.channels)
        value = runs.max(axis=2) if node.mode == "any" else runs.sum(axis=2)
    else:
        value = np.zeros((segment.steps, 1, node.channels), np.int64)
        for synapse in node.synapses:
            value = value + _transmit(segment, node.name, synapse, values[synapse.source])
        if isinstance(node, Fire):
            value = _fire(node, value)
    if not is_graded(node):
        return value.astype(np.uint8, copy=False)
    limit = signed_limit(segment.widths.message)
    check_range(node.name, "graded value", value, -limit, limit)
    return value.astype(np.int32, copy=False)


def check_range(layer: str, quantity: str, values: np.ndarray, low: int, high: int) -> None:
    if values.size and not low <= values.min() <= values.max() <= high:
        value = values.max() if values.max() > high else values.min()
        raise RangeError(
            f"{layer}: the {quantity} reached {value}, outside the chip's {low}…{high}; "
            "compile again with --calibrate on data like this"
        )


def sum_limit(segment: Segment, synapse: Synapse) -> int:
    """The largest magnitude that the synapse's accumulator holds, before its shift."""
    graded = is_graded(segment[synapse.source])
    return signed_limit(segment.widths.graded_sum if graded else segment.widths.spike_sum)


def _transmit(segment: Segment, layer: str, synapse: Synapse, messages: np.ndarray) -> np.ndarray:
    limit = sum_limit(segment, synapse)
    arriving = np.zeros((*messages.shape[:2], len(synapse.weight)), np.int64)
    for delay, weight in synapse.by_delay():
        sent = messages[: max(segment.steps - delay, 0)]
        if synapse.one_to_one:
            sums = sent * weight.astype(np.int64)
        else:  # exact, since the sums stay far below 2 ** 53, and BLAS has no integer product
            sums = (sent.astype(np.float64) @ weight.T.astype(np.float64)).astype(np.int64)
        check_range(layer, "synaptic sum", sums, -limit, limit)
        arriving[delay:] += shift(sums, synapse.exponent)
    return arriving


def _fire(node: Fire, arriving: np.ndarray) -> np.ndarray:
    bias = node.bias.astype(np.int64) << node.bias_exponent
    current = voltage = np.zeros_like(arriving[0])
    spikes = np.empty(arriving.shape, np.uint8)
    for step, now in enumerate(arriving):
        current = decay(current, node.current_decay) + (now << STATE_SHIFT)
        check_range(node.name, "current", current, -STATE_LIMIT, STATE_LIMIT)
        voltage = decay(voltage, node.voltage_decay) + current + bias
        voltage = np.clip(voltage, -STATE_LIMIT, STATE_LIMIT)
        spikes[step] = fired = voltage > node.threshold << STATE_SHIFT
        voltage[fired] = 0
    return spikes
