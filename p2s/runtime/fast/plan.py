"""Turning a segment into tables for the kernels, with every check that cannot be proven away.

Where a value might leave the chip's range, or the bits that the kernels compute in, they check it
and report a fault. A plan without short nodes is then tried, and the reference has the last word.
"""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from p2s.program.arithmetic import (
    DECAY_UNITY,
    INPUT_LIMIT,
    STATE_LIMIT,
    STATE_SHIFT,
    signed_limit,
)
from p2s.program.graph import Fire, Input, Node, Pool, Segment, Sum, Synapse, is_graded
from p2s.program.ranges import node_ranges
from p2s.program.reference import sum_limit
from p2s.runtime.fast import tables, weights
from p2s.runtime.fast.tables import LARGEST, NONE, WORD, Record
from p2s.runtime.fast.terms import choose_kind
from p2s.runtime.fast.workspace import Workspace

_LEAST_USUAL = 10  # with fewer usual events, the padding of a cell's second list eats the gain
_LISTING_COST = 64  # of that list, in words of weights added
_MANY_SPIKES = 1024  # from so many inputs on, events at a word's width beat a narrow product


class Plan:
    """`held` names the inputs that are the same at every step, and so are stored once.

    `shown` lists the nodes that are written out, each with a run of rows that no tile may cut.
    Spikes are always counted, and graded messages if `counts_graded`.
    """

    def __init__(
        self,
        segment: Segment,
        held: Collection[str],
        shown: Collection[tuple[str, int]],
        counts_graded: bool,
        shortens: bool,
    ) -> None:
        self._index = {node.name: index for index, node in enumerate(segment.nodes)}
        self.nodes = np.zeros(len(segment.nodes), tables.NODE)
        self.cloud_multiple = math.lcm(*segment.periods.values())
        self.row_multiple = math.lcm(
            self.cloud_multiple, *(segment.periods[name] * run for name, run in shown)
        )
        self._segment, self._ranges = segment, node_ranges(segment)
        # By number of channels, because nodes that are joined one to one need the same width.
        self._widened = {node.channels for node in segment.nodes if _hears_many(segment, node)}
        self._terms: list[Record] = []
        self._constants: list[np.ndarray] = []  # the tables hold only their addresses
        for node in segment.nodes:
            self._add_node(node, 1 if node.name in held else segment.steps)
        self.terms = np.array(self._terms, tables.TERM)
        self.nodes["repeats"] = segment.steps // self.nodes["steps"]
        for index, record in enumerate(self.nodes):
            self._choose_sharing(index, record)
            if shortens:
                self._choose_short(record)
        kept = [self._index[name] for name, _ in shown]
        weight_bytes = sum(each.nbytes for each in self._constants)
        self.workspace = Workspace(
            self.nodes, self.terms, kept, counts_graded, self.row_multiple, weight_bytes
        )

    def _keep(self, constant: np.ndarray) -> int:
        self._constants.append(weights.aligned(constant))
        return self._constants[-1].ctypes.data

    def _add_node(self, node: Node, steps: int) -> None:
        record = self.nodes[self._index[node.name]]
        sizes = () if node.channels in self._widened else tables.NARROW
        narrow = (size for size in sizes if size >= node.channels)
        record["width"] = next(narrow, -(-node.channels // WORD) * WORD)
        record["channels"], record["graded"] = node.channels, is_graded(node)
        record["period"], record["steps"] = self._segment.periods[node.name], steps
        record["low"], record["high"] = self._ranges[node.name].within(LARGEST // 2)
        record["neurons"] = NONE
        if isinstance(node, Input):
            record["kind"] = tables.INPUT
        elif isinstance(node, Pool):
            record["kind"] = tables.ANY if node.mode == "any" else tables.COUNT
            record["source"] = self._index[node.source]
            record["steps"] = self.nodes[record["source"]]["steps"]
        else:
            self._add_summing(node, record)

    def _add_summing(self, node: Fire | Sum, record: Record) -> None:
        parts = [
            (synapse, delay, weight)
            for synapse in node.synapses
            for delay, weight in synapse.by_delay()
            if delay < self._segment.steps and weight.any()
        ]
        terms = [self._term(record, *part, LARGEST // len(parts)) for part in parts]
        terms.sort(key=lambda term: (term["delay"], term["kind"] != tables.SHORTCUT))
        record["kind"] = tables.SUMMING
        if isinstance(node, Sum):
            record["high"] = min(signed_limit(self._segment.widths.message), LARGEST)
        else:
            self._add_neurons(node, record)
            if len(terms) == 1 and self._carry(record, terms[0]):
                return
        for place, term in enumerate(terms):  # the term after a shortcut must write every cell
            if term["kind"] == tables.SHORTCUT and (place or not terms[1:] or terms[1]["delay"]):
                term["kind"] = tables.SCALED
        record["first_term"] = len(self._terms)
        self._terms += terms
        record["last_term"] = len(self._terms)

    def _term(
        self, target: Record, synapse: Synapse, delay: int, weight: np.ndarray, share: int
    ) -> Record:
        """`share` is how large the term may grow without the node's total wrapping."""
        term, spare = np.zeros(1, tables.TERM)[0], weights.spare_bits(weight)
        term["source"], term["delay"] = self._index[synapse.source], delay
        term["exponent"] = exponent = synapse.exponent + spare
        term["limit"] = min(sum_limit(self._segment, synapse) >> spare, share >> max(exponent, 0))
        source, messages = self.nodes[term["source"]], self._ranges[synapse.source]
        choose_kind(term, weight >> spare, source, messages, target, self._keep)
        return term

    def _add_neurons(self, node: Fire, record: Record) -> None:
        if self._segment.steps == 1:  # so that nothing has time to decay
            node = replace(node, current_decay=DECAY_UNITY, voltage_decay=DECAY_UNITY)
        lasting, width = node.current_decay != DECAY_UNITY, int(record["width"])
        # A current that lasts is checked itself, and its input need only shift safely.
        record["high"] = 2 * INPUT_LIMIT + 1 if lasting else INPUT_LIMIT
        record["current_decay"], record["voltage_decay"] = node.current_decay, node.voltage_decay
        record["neurons"] = self._index[node.name]
        record["threshold"] = node.threshold << STATE_SHIFT
        bias = node.bias.astype(np.int64) << node.bias_exponent
        if record["threshold"] >= STATE_LIMIT:  # the voltage saturates below it, so never fires
            bias[:] = -LARGEST // 2
        record["bias"], record["short_bias"] = self._keep(weights.by_word(bias, width)), NONE
        whole = -(-bias >> STATE_SHIFT)  # rounding up decides a single step just the same
        exact = node.voltage_decay == 0 and (whole << STATE_SHIFT == bias).all()
        if not lasting and (exact or node.voltage_decay == DECAY_UNITY):
            record["short_bias"] = self._keep(weights.padded(whole.astype(np.int16), width))
            record["largest_bias"] = abs(whole).max()

    def _carry(self, record: Record, term: Record) -> bool:
        """Where the neurons' one `term` passes a sum on as it is, let the sum drive them."""
        source = self.nodes[term["source"]]
        free = source["kind"] == tables.SUMMING and source["neurons"] == NONE
        if free and term["kind"] == tables.SHORTCUT:
            record["kind"], source["neurons"] = tables.CARRIED, record["neurons"]
            source["high"] = min(source["high"], record["high"])
        return record["kind"] == tables.CARRIED

    def _choose_sharing(self, index: int, record: Record) -> None:
        """The more weights an event stands for, the sooner a list of usual ones pays for itself."""
        nodes, terms = self.nodes, self.terms
        reading = (terms["kind"] == tables.EVENTS) & (terms["source"] == index)
        words = np.repeat(nodes["width"] // WORD, nodes["last_term"] - nodes["first_term"])
        least = _LEAST_USUAL + _LISTING_COST // max(words[reading].sum(), 1)
        batched = (terms["reach"] > terms["safe"])[reading].any()  # which takes plain lists
        possible = record["width"] >= WORD and least <= record["channels"] // 2 and not batched
        record["worth_sharing"] = least if possible else NONE
        record["paged"] = record["width"] >= 2 * tables.PAGE_WORDS * WORD and not batched

    def _choose_short(self, record: Record) -> None:
        terms = self.terms[record["first_term"] : record["last_term"]]
        sources = self.nodes[terms["source"]]
        shortcuts = (terms["kind"] == tables.SHORTCUT) & (sources["short"] != 0)
        suited = ((terms["kind"] == tables.EVENTS) | shortcuts) & (terms["delay"] == 0)
        suited &= (sources["steps"] == record["steps"]) & np.isin(terms["exponent"], range(15))
        neurons = record["neurons"] == NONE or self.nodes[record["neurons"]]["short_bias"] != NONE
        record["short"] = len(terms) > 0 and suited.all() and neurons
        if not record["short"]:
            terms["kind"][shortcuts] = tables.SCALED


def _hears_many(segment: Segment, node: Node) -> bool:
    """A product passes over all its inputs for each delay, however few of them spike."""
    inputs = 0
    for synapse in node.synapses if isinstance(node, Fire | Sum) else ():
        if not (synapse.one_to_one or is_graded(segment[synapse.source])):
            delays = 1 if synapse.delay is None else len(np.unique(synapse.delay))
            inputs += synapse.weight.shape[1] * delays
    return inputs >= _MANY_SPIKES
