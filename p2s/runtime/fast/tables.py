"""The records through which a plan instructs the kernels.

The kernels work on a *tile*: a run of rows whose intermediate values all fit in cache. A *cell* is
one step of one row, and a node keeps its cells row by row. An `_at` field is an offset into the
tile's workspace; any other place is an address.
"""

from typing import Any

import numpy as np

Record = Any
"""Marks one row of a table in a kernel's annotations."""

NONE = -1
"""In place of a buffer that does not exist, or of a result after a fault."""

LARGEST = (1 << 31) - 1
"""The kernels compute in 32 bits."""

NARROW = 16
"""Every width is a multiple of this many lanes."""

WORD = 64
"""Masks are stored, and arrays are read, this many channels at a time.

A width is less than this or a multiple of it, so it can stand for the count of channels left.
"""

LANES = (16, 32, 64, 128)
"""The numbers of channels that the kernels can hold in registers at once."""

PRODUCT_CELLS = 4
"""A matrix product works on this many cells at once."""

EVENT_GROUP = 4
"""Events are added this many at a time, so each cell's list is padded with as many blanks."""


def _table(*integers: str, **others: Any) -> np.dtype:
    return np.dtype([(name, np.int64) for name in integers] + list(others.items()), align=True)


INPUT, FIRE, LEAKY, GATE, SUM, CARRIED, ANY, COUNT = range(8)
"""Kinds of node.

FIRE neurons keep all of their voltage or none. A GATE keeps none, and its input is proven to fit
16 bits. CARRIED neurons are FIRE neurons that only read one SUM, and are computed along with it.
"""

NODE = _table(
    "kind",
    "channels",
    "width",  # the channels, padded to a multiple of `lanes`
    "lanes",
    "period",
    "steps",  # 1 for an input that is held over time, and for a pool of one
    "repeats",  # how many of the segment's steps each of those stands for
    "bits_at",  # one bit for each spike or non-zero value
    "bits_stride",  # bytes a cell, in whole 64-bit words
    "graded",
    "short",  # whether its values are int16: an input that only PRODUCT terms read
    "values_at",  # int32, for graded nodes and the input of LEAKY ones
    "events_at",  # uint16 channel numbers; a value of n is n events
    "starts_at",  # int64: where each cell's events begin
    "low",  # the bounds to check: of the value, or for neurons of the summed input
    "high",
    "levels",  # the largest value, where events are listed
    "source",  # of a pool
    "neurons",  # the FIRE or CARRIED node that the summed input drives, or NONE
    "first_term",
    "last_term",
    "bias",  # int32 in voltage units; for a gate, the int16 input above which it fires
    "threshold",
    "current_decay",
    "voltage_decay",
)

EVENTS, PRODUCT, SCALED, SWITCHED = range(4)
"""Kinds of term: a matrix on events or on values, and one-to-one weights on values or on spikes."""

TERM = _table(  # the part of a synapse that has one delay
    "kind",
    "source",
    "delay",
    "weights",  # see weights.py; NONE for one-to-one weights that are all 1
    "floor",  # added to each byte of an EVENTS matrix
    "batch",  # so many of its events are sure to add up within 16 bits
    "exponent",
    "limit",
    "gain",  # the most that one event adds, or that values of magnitude 1 add together
    "reach",  # the largest magnitude that the sum can have
    "budget",  # the largest sum of a cell's magnitudes with which a PRODUCT cannot wrap
    "sums_at",  # int32 results of a PRODUCT
    "halves_at",  # its int16 operands
)

BYTES, INTEGERS, FLOATS, CURRENTS = range(4)
"""Kinds of port. Currents pass through the host's float neurons on their way in."""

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
