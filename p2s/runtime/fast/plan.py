"""Turning a segment into tables for the kernels, with every check that cannot be proven away.

The kernels compute in 32 bits. Where a value might leave the chip's range, or those 32 bits, they
check it and report a fault, and the reference operators then have the last word.
"""

import math
import threading
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from p2s.jit.positions import OVERRUN
from p2s.program.arithmetic import (
    DECAY_UNITY,
    INPUT_LIMIT,
    STATE_LIMIT,
    STATE_SHIFT,
    signed_limit,
)
from p2s.program.graph import Fire, Input, Node, Pool, Segment, Sum, Synapse, is_graded
from p2s.program.ranges import Range, arriving_range, node_ranges, sum_range
from p2s.program.reference import sum_limit
from p2s.runtime.fast import tables, weights
from p2s.runtime.fast.tables import LARGEST, NONE, Record

_INT16 = signed_limit(16)
_MOST_LEVELS = 3  # graded values up to this size are cheaper as repeated events
_MOST_EVENT_CHANNELS = 1 << 15
_TILE_BYTES = 512 << 10


class Plan:
    """`held` names the inputs that are the same at every step, and so are stored once.

    `shown` lists the nodes that are written out, each with a run of rows that no tile may cut.
    """

    def __init__(
        self, segment: Segment, held: Collection[str], shown: Collection[tuple[str, int]]
    ) -> None:
        self.index = {node.name: index for index, node in enumerate(segment.nodes)}
        self.nodes = np.zeros(len(segment.nodes), tables.NODE)
        self.cloud_multiple = math.lcm(*segment.periods.values())
        self.row_multiple = math.lcm(
            self.cloud_multiple, *(segment.periods[name] * run for name, run in shown)
        )
        self._segment, self._ranges = segment, node_ranges(segment)
        self._terms: list[Record] = []
        self._constants: list[np.ndarray] = []  # the tables hold only their addresses
        for node in segment.nodes:
            self._add_node(node, 1 if node.name in held else segment.steps)
        self.terms = np.array(self._terms, tables.TERM)
        self._shorten({name for name, _ in shown})
        self.nodes["repeats"] = segment.steps // self.nodes["steps"]
        self.row_bytes = self._lay_out(64 * self.row_multiple) / (64 * self.row_multiple)
        self.tile_rows = self.row_multiple * max(
            int(_TILE_BYTES / self.row_bytes / self.row_multiple), 1
        )
        self._workspace_bytes = self._lay_out(self.tile_rows)
        self._own = threading.local()

    def workspace(self) -> int:
        """The address of the calling thread's workspace."""
        if not hasattr(self._own, "address"):
            self._own.memory = weights.allocate(self._workspace_bytes)
            self._own.address = self._own.memory.ctypes.data
        return self._own.address

    def _keep(self, constant: np.ndarray) -> int:
        self._constants.append(weights.aligned(constant))
        return self._constants[-1].ctypes.data

    def _add_node(self, node: Node, steps: int) -> None:
        record = self.nodes[self.index[node.name]]
        lanes = next((size for size in tables.LANES if size >= node.channels), tables.LANES[-1])
        record["channels"], record["lanes"], record["neurons"] = node.channels, lanes, NONE
        record["width"] = width = _round_up(node.channels, lanes)
        record["period"], record["steps"] = self._segment.periods[node.name], steps
        record["bits_stride"], record["graded"] = (
            _round_up(width, tables.WORD) // 8,
            is_graded(node),
        )
        record["low"], record["high"] = self._ranges[node.name].within(LARGEST // 2)
        if isinstance(node, Input):
            record["kind"] = tables.INPUT
        elif isinstance(node, Pool):
            record["kind"] = tables.ANY if node.mode == "any" else tables.COUNT
            record["source"] = self.index[node.source]
            record["steps"] = self.nodes[record["source"]]["steps"]
        else:
            self._add_neurons(node, record)

    def _add_neurons(self, node: Fire | Sum, record: Record) -> None:
        parts = [
            (synapse, delay, weight)
            for synapse in node.synapses
            for delay, weight in synapse.by_delay()
            if delay < self._segment.steps and weight.any()
        ]
        terms = [self._term(record, *part, LARGEST // len(parts)) for part in parts]
        record["first_term"] = len(self._terms)
        self._terms += terms
        record["last_term"] = len(self._terms)
        reach = arriving_range(self._segment, node, self._ranges).magnitude
        if isinstance(node, Sum):
            record["kind"] = tables.SUM
            limit = signed_limit(self._segment.widths.message)
        else:  # a current that lasts is checked itself, and its input need only shift safely
            if self._segment.steps == 1:  # so that nothing has time to decay
                node = replace(node, current_decay=DECAY_UNITY, voltage_decay=DECAY_UNITY)
            limit = INPUT_LIMIT if node.current_decay == DECAY_UNITY else 2 * INPUT_LIMIT + 1
            if reach > INPUT_LIMIT or not self._make_gate(node, record, terms, reach):
                self._make_fire(node, record)
        record["high"] = min(limit, LARGEST)
        if record["kind"] == tables.FIRE and len(terms) == 1:
            self._carry(record, terms[0])

    def _carry(self, record: Record, term: Record) -> None:
        """Where the neurons' one `term` passes a sum on as it is, let the sum drive them."""
        source = self.nodes[term["source"]]
        unchanged = term["weights"] == NONE and not term["exponent"] and not term["delay"]
        if unchanged and source["kind"] == tables.SUM and source["neurons"] == NONE:
            record["kind"], source["neurons"] = tables.CARRIED, record["neurons"]
            source["high"] = min(source["high"], term["limit"], record["high"])

    def _make_fire(self, node: Fire, record: Record) -> None:
        bias = node.bias.astype(np.int32) << node.bias_exponent
        leaks = node.current_decay != DECAY_UNITY or node.voltage_decay not in (0, DECAY_UNITY)
        record["neurons"] = NONE if leaks else self.index[node.name]
        record["kind"] = tables.LEAKY if leaks else tables.FIRE
        record["threshold"] = _voltage_threshold(node)
        record["bias"] = self._keep(weights.padded(bias, record["width"]))
        record["current_decay"], record["voltage_decay"] = node.current_decay, node.voltage_decay

    def _make_gate(self, node: Fire, record: Record, terms: list[Record], reach: int) -> bool:
        if not node.current_decay == node.voltage_decay == DECAY_UNITY:
            return False
        if any(term["kind"] != tables.EVENTS or term["reach"] > term["limit"] for term in terms):
            return False
        common = max(min((int(term["exponent"]) for term in terms), default=0), 0)
        for term in terms:
            overflows = term["exponent"] < 0 and term["reach"] > _INT16
            if overflows or abs(term["exponent"] - common) > 15:
                return False
        if reach >> common >= _INT16:
            return False
        for term in terms:
            term["exponent"] -= common
        bias = node.bias.astype(np.int64) << node.bias_exponent
        cut = (_voltage_threshold(node) - bias) >> (STATE_SHIFT + common)
        cut = cut.clip(-_INT16 - 1, _INT16).astype(np.int16)
        if _voltage_threshold(node) == LARGEST:
            cut[:] = _INT16
        record["kind"] = tables.GATE
        record["bias"] = self._keep(weights.padded(cut, record["width"], fill=_INT16))
        return True

    def _term(
        self, target: Record, synapse: Synapse, delay: int, weight: np.ndarray, share: int
    ) -> Record:
        """`share` is how large the term may grow without the node's total wrapping."""
        term = np.zeros(1, tables.TERM)[0]
        source, messages = self.nodes[self.index[synapse.source]], self._ranges[synapse.source]
        spare = weights.spare_bits(weight)
        weight, exponent = weight >> spare, synapse.exponent + spare
        span = Range(min(int(weight.min()), 0), max(int(weight.max()), 0))
        reach = sum_range(weight, messages).magnitude
        limit = min(sum_limit(self._segment, synapse) >> spare, share >> max(exponent, 0))
        term["source"], term["delay"] = self.index[synapse.source], delay
        term["exponent"], term["gain"] = exponent, span.magnitude
        term["reach"], term["limit"] = reach, limit
        width, lanes = int(target["width"]), int(target["lanes"])
        if synapse.one_to_one:
            graded = is_graded(self._segment[synapse.source])
            term["kind"] = tables.SCALED if graded else tables.SWITCHED
            plain = graded and (weight == 1).all()
            scales = weights.padded(weight.astype(np.int32), width)
            term["weights"] = NONE if plain else self._keep(scales)
        elif _suits_events(messages, span, int(source["channels"])):
            source["levels"] = max(messages.high, 1)
            term["kind"], term["floor"] = tables.EVENTS, span.low
            batch = _INT16 // span.magnitude // tables.EVENT_GROUP * tables.EVENT_GROUP
            term["batch"] = LARGEST if reach <= _INT16 else batch
            term["weights"] = self._keep(weights.event_rows(weight, span.low, width, lanes))
        else:
            term["kind"], term["budget"] = tables.PRODUCT, LARGEST // span.magnitude
            term["gain"] = sum_range(weight, Range(-1, 1)).magnitude
            pairs = weights.product_pairs(weight, width, int(source["width"]), lanes)
            term["weights"] = self._keep(pairs)
        return term

    def _shorten(self, shown: Collection[str]) -> None:
        """Keep inputs in 16 bits where they fit, and matrix products are all that read them."""
        read_in_full = self.terms["source"][self.terms["kind"] != tables.PRODUCT]
        for node in self._segment.inputs:
            index, fits = self.index[node.name], self._ranges[node.name].magnitude <= _INT16
            if node.graded and fits and node.name not in shown and index not in read_in_full:
                self.nodes[index]["short"] = True

    def _lay_out(self, rows: int) -> int:
        """Give each buffer its place in the workspace of a tile, and return the total size."""
        end = _round_up(16 * len(self.nodes), weights.CACHE_LINE)  # the nodes' peaks come first

        def take(size: int) -> int:
            nonlocal end
            start, end = end, end + _round_up(size, weights.CACHE_LINE)
            return start

        cells = rows // self.nodes["period"] * self.nodes["steps"]
        for record, count in zip(self.nodes, cells, strict=True):
            record["bits_at"] = take(count * record["bits_stride"])
            if record["short"]:
                record["values_at"] = take(
                    2 * _round_up(count, tables.PRODUCT_CELLS) * record["width"]
                )
            elif record["graded"] or record["kind"] == tables.LEAKY:
                record["values_at"] = take(4 * count * record["width"])
            if record["levels"]:
                most = (
                    count * (record["channels"] * record["levels"] + tables.EVENT_GROUP) + OVERRUN
                )
                record["events_at"], record["starts_at"] = take(2 * most), take(8 * (count + 1))
            for term in self.terms[record["first_term"] : record["last_term"]]:
                if term["kind"] == tables.PRODUCT:
                    block = _round_up(cells[term["source"]], tables.PRODUCT_CELLS)
                    term["sums_at"] = take(4 * block * record["width"])
                    source = self.nodes[term["source"]]
                    size = 2 * block * source["width"]
                    term["halves_at"] = source["values_at"] if source["short"] else take(size)
        return int(end)


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _voltage_threshold(node: Fire) -> int:
    """Out of all reach where the voltage saturates below it."""
    threshold = node.threshold << STATE_SHIFT
    return threshold if threshold < STATE_LIMIT else LARGEST


def _suits_events(messages: Range, span: Range, channels: int) -> bool:
    few = messages.low == 0 and messages.high <= _MOST_LEVELS
    return few and span.high - span.low <= 255 and channels <= _MOST_EVENT_CHANNELS
