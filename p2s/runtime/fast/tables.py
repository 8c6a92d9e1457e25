"""The records through which a plan instructs the kernels.

The kernels work on a *tile*: a run of rows whose intermediate values all fit in cache. A *cell* is
one row at one step, and a node keeps its cells step by step. An `_at` field is an offset into the
tile's workspace; any other place is an address.
"""

from typing import Any

import numpy as np

from p2s.jit import processor_has

_MANY_REGISTERS = processor_has("avx512f")  # 2 kB of them, where others have 512 bytes

Record = Any
"""Marks one row of a table in a kernel's annotations."""

NONE = -1
"""In place of a node, a buffer or a limit that does not exist."""

LARGEST = (1 << 31) - 1
"""The kernels compute in 32 bits."""

INT16 = (1 << 15) - 1
"""Or in 16, for a node that is *short*: one that adds up events, and at most a short shortcut."""

WORD = 64
"""The kernels take this many values at a time: as many as a word has bits."""

NARROW = (16, 32)
"""A node's width is one of these, so that several cells make a word, or a multiple of a word."""

BLOCK = 2 * WORD
"""The sums of so many neurons stay in registers while events add. A last block may be half."""

EVENT_GROUP = 8 if _MANY_REGISTERS else 4
"""Events are added this many at a time, so each list is padded to a multiple with blanks."""

TEAM = 8
"""So many cells in a row may share the events that most of them have."""

PAGE_WORDS = 4
"""The fewest words of channels in a page. Their weights for one block take 32 kB."""

PRODUCT_BLOCK, PRODUCT_LANES = (WORD, 256) if _MANY_REGISTERS else (16, 64)
"""A matrix product takes so many neurons at most, for as many cells as make so many sums."""


def _table(*integers: str, **others: Any) -> np.dtype:
    return np.dtype([(name, np.int64) for name in integers] + list(others.items()), align=True)


INPUT, SUMMING, CARRIED, ANY, COUNT = range(5)
"""Kinds of node. CARRIED neurons only read one graded sum, and are computed along with it."""

NODE = _table(
    "kind",
    "channels",
    "width",
    "period",
    "steps",  # 1 for an input that is held over time, and for a pool of one
    "repeats",  # how many of the segment's steps each of those stands for
    "graded",
    "short",  # whether it is computed, and its values kept, in 16 bits
    "bits_at",  # one for each spike; for a graded node's non-zero values, where they are wanted
    "values_at",  # graded values, where they are wanted, or the summed input of neurons
    "low",  # the bounds to check: of the value, or for neurons of the summed input
    "high",
    "source",  # of a pool
    "first_term",
    "last_term",
    "neurons",  # the node that the summed input drives: itself, a CARRIED one, or NONE
    # Of neurons
    "bias",  # int32, in voltage units
    "short_bias",  # int16, in weight units; NONE if the neurons need 32 bits
    "largest_bias",  # the greatest magnitude among those
    "threshold",
    "current_decay",
    "voltage_decay",
    # For EVENTS terms that read the node: see lists.py
    "levels",  # the largest value, or 0 if there are no such terms. A value of n is n events
    "worth_sharing",  # the fewest usual events for which a team gains by them, or NONE
    "paged",  # whether its lists may come in several pages
    "events_at",  # uint16 channel numbers
    "starts_at",  # int64: where each list begins
    "usual_at",  # each team's usual bits
    # For PRODUCT terms that read it: see digits.py
    "digits",  # bytes in a value, or 0 if there are no such terms
    "digits_at",  # uint8 [digits, words, cells, 64]
    "digit_bytes",  # from one word's to the next
)

EVENTS, PRODUCT, SCALED, SWITCHED, SHORTCUT = range(5)
"""Kinds of term: a matrix on events or on values, and one-to-one weights on values or on spikes.

A SHORTCUT passes values on unchanged, so the next term adds to them where they are.
"""

TERM = _table(  # the part of a synapse that has one delay
    "kind",
    "source",
    "delay",
    "weights",  # see weights.py
    "exponent",
    "limit",
    "gain",  # the most that one event adds, or that values of magnitude 1 add together
    "reach",  # the largest magnitude that the sum can have
    "sums_at",  # int32, for the sums of a matrix that 16 bits cannot hold
    # Of EVENTS
    "floor",  # added to each byte of the weights
    "safe",  # up to this reach, a sum that wraps in 16 bits still lands beyond the limit
    "shared_at",  # int16: the sums of each team's usual events, for one block
    "paged_at",  # int16: the sums of the pages so far, for one block
    "shorts_at",  # int16: the term's sums, in a node that is not short
    # Of a PRODUCT
    "digits",  # bytes in a weight
    "totals",  # int32: each neuron's weights, added up
    "budget",  # the largest sum of a cell's magnitudes with which it cannot wrap
)

FACTS = _table("low", "high", "events", "shared", "pages", "digits", "offset")
"""What is known of a node in the present tile.

Its values lie from `low` to `high`, no cell has more than so many `events`, and its lists may be
`shared` and come in `pages`. A value is its first so many `digits`, unsigned, plus the `offset`.
"""

BYTES, INTEGERS, FLOATS, CURRENTS = range(4)
"""Kinds of port. Bytes are spikes, and currents pass through the host's float neurons."""

PORT = _table(  # an array [steps, rows, channels] of the caller's
    "kind",
    "node",
    "steps",
    "run",  # coming in, a row is repeated this often; going out, the maximum of so many is taken
    "scale",  # float32 for each channel, for FLOATS
    "offset",
    threshold=np.float32,
    voltage_kept=np.float32,
    current_kept=np.float32,
    reset_kept=np.float32,
)
