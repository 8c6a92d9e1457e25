"""Choosing how the kernels carry out a synapse, and packing its weights for that."""

from collections.abc import Callable

import numpy as np

from p2s.program.ranges import Range, sum_range
from p2s.runtime.fast import tables, weights
from p2s.runtime.fast.tables import INT16, LARGEST, WORD, Record

_MOST_LEVELS = 3  # graded values up to this size are cheaper as repeated events
_MOST_EVENT_CHANNELS = 1 << 15

Keep = Callable[[np.ndarray], int]
"""Stores a constant, and gives its address."""


def choose_kind(
    term: Record, weight: np.ndarray, source: Record, messages: Range, target: Record, keep: Keep
) -> None:
    """Finish a `term` that has its exponent, delay and limit, and tell `source` what it needs."""
    span, width = Range(min(int(weight.min()), 0), max(int(weight.max()), 0)), int(target["width"])
    term["gain"], term["reach"] = span.magnitude, sum_range(weight, messages).magnitude
    if weight.ndim == 1:
        term["weights"] = keep(weights.by_word(weight, width))
        unchanged = (weight == 1).all() and not (term["exponent"] or term["delay"])
        if not source["graded"]:
            term["kind"] = tables.SWITCHED
        elif unchanged and term["reach"] <= term["limit"] and source["steps"] == target["steps"]:
            term["kind"] = tables.SHORTCUT
        else:
            term["kind"] = tables.SCALED
    elif width >= WORD and _suits_events(messages, span, int(source["channels"])):
        source["levels"] = max(messages.high, 1)
        term["kind"], term["floor"] = tables.EVENTS, span.low
        term["safe"] = max(INT16, 2 * INT16 + 1 - term["limit"])
        term["weights"] = keep(weights.event_rows(weight, span.low, width))
    else:
        bits = max(messages.magnitude.bit_length(), 1) + (messages.low < 0)
        source["digits"], quads = min(-(-bits // 8), 4), weights.product_quads(weight, width)
        term["kind"], term["budget"] = tables.PRODUCT, LARGEST // span.magnitude
        term["gain"] = sum_range(weight, Range(-1, 1)).magnitude
        term["weights"], term["digits"] = keep(quads), quads.shape[1]
        term["totals"] = keep(weights.by_word(weight.sum(axis=1), width))


def _suits_events(messages: Range, span: Range, channels: int) -> bool:
    few = messages.low == 0 and messages.high <= _MOST_LEVELS
    return few and span.high - span.low <= 255 and channels <= _MOST_EVENT_CHANNELS
