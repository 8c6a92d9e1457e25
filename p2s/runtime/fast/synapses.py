"""Summing a node's terms for a tile, with the checks that the tile's bounds leave to be made."""

import numpy as np
from numpy import int32

from p2s.jit import inline, routine
from p2s.jit.lanes import full
from p2s.jit.memory import pointer, store
from p2s.program.arithmetic import STATE_SHIFT, shift
from p2s.runtime.fast.cells import place
from p2s.runtime.fast.digits import largest_total
from p2s.runtime.fast.events import Ending, Sent, add_events
from p2s.runtime.fast.flow import Flow, add_spikes, add_values, exceeds, mark
from p2s.runtime.fast.neurons import fire
from p2s.runtime.fast.products import multiply
from p2s.runtime.fast.tables import (
    EVENTS,
    INT16,
    LARGEST,
    NONE,
    PRODUCT,
    SHORTCUT,
    SWITCHED,
    WORD,
    Record,
)

_shift = inline(shift)
_BATCH = 128  # events that are sure to add up within 16 bits


@routine
def compute_short(
    node: Record, nodes: np.ndarray, terms: np.ndarray, facts: np.ndarray, base: int, rows: int
) -> int:
    """As `compute`, for a short node. It is also a fault if 16 bits may not have been enough."""
    total, prior, neurons = base + node.values_at, NONE, nodes[max(node.neurons, 0)]
    steps, ending = node.steps, Ending(NONE, NONE, NONE, 0)
    if node.neurons == NONE or neurons.voltage_decay:  # each step stands alone
        steps, rows = 1, rows * steps
    peak = depth = 0
    for index in range(node.first_term, node.last_term):
        term = terms[index]
        source, sent = nodes[term.source], facts[term.source]
        if term.kind == SHORTCUT:
            prior, peak = base + source.values_at, sent.high
            continue
        if index == node.last_term - 1:
            marks = place(base, node.bits_at) if node.graded else NONE
            spikes = NONE if node.neurons == NONE else base + neurons.bits_at
            ending = Ending(marks, spikes, neurons.short_bias, neurons.threshold >> STATE_SHIFT)
            total = total if node.graded else NONE
        cells = Sent(steps, rows, steps * rows, sent.shared != 0, sent.pages, 0, LARGEST)
        flow = Flow(prior, total, term.exponent)
        found, depth = add_events(term, source, base, node.width, cells, flow, ending)
        if _reach(term, sent) > term.safe or found > term.limit:
            return NONE
        prior, peak = total, peak + (found << term.exponent)
    if peak > min(node.high, INT16):
        return NONE
    if node.neurons == NONE:
        return peak
    # A voltage takes two steps to sink to its limit. It is then wrong, but may be too low to fire.
    drive = peak + neurons.largest_bias
    harmless = depth <= INT16 or (steps - 2) * drive <= INT16
    return peak if harmless and drive <= INT16 and ending.threshold < INT16 else NONE


@routine
def compute(
    node: Record, nodes: np.ndarray, terms: np.ndarray, facts: np.ndarray, base: int, rows: int
) -> int:
    """Sum the node's input and drive its neurons. Returns a bound of it, or NONE on a fault."""
    total, prior = base + node.values_at, NONE
    peak, count = 0, rows * node.steps * node.width
    if node.first_term == node.last_term or terms[node.first_term].delay:
        prior = _cleared(total, count)
    for index in range(node.first_term, node.last_term):
        term = terms[index]
        source, sent = nodes[term.source], facts[term.source]
        peak += _shift(min(_reach(term, sent), term.limit), term.exponent) + (term.exponent < 0)
        if term.kind == SHORTCUT:
            prior = base + source.values_at
        elif _add_term(term, source, sent, node, base, rows, Flow(prior, total, term.exponent)):
            return NONE
        else:
            prior = total
    if peak > node.high and exceeds(total, count, node.high):
        return NONE
    if node.graded and node.bits_at != NONE:
        mark(base + node.bits_at, total, count)
    if node.neurons != NONE and fire(nodes[node.neurons], base, total, rows):
        return NONE
    return min(peak, node.high)


@inline
def _reach(term: Record, sent: Record) -> int:
    size = sent.events if term.kind == EVENTS else max(-sent.low, sent.high)
    return min(size * term.gain, term.reach)


@inline
def _cleared(address: int, count: int) -> int:
    for index in range(0, count, WORD):
        store(pointer(address, int32), index, full(0, int32, WORD))
    return address


@routine
def _add_term(
    term: Record, source: Record, sent: Record, node: Record, base: int, rows: int, flow: Flow
) -> bool:
    """Returns whether the term's sums are beyond its limit, or may have wrapped."""
    width, reach, steps = node.width, _reach(term, sent), node.steps - term.delay
    distinct = min(steps, source.steps)  # a source that is held has one step for all
    values, short, weights, cells = base + term.sums_at, False, NONE, distinct * rows
    if term.kind == PRODUCT:
        if reach > LARGEST and largest_total(source, base, cells, sent) > term.budget:
            return True
        multiply(term, source, sent, base, width, cells)
    elif reach > (term.limit if term.kind == SWITCHED else LARGEST):
        return True
    elif term.kind == EVENTS:
        short = reach <= term.safe
        values = _sum_events(term, source, sent, base, width, cells, rows * source.steps, short)
    else:
        values, short, weights = base + source.values_at, source.short != 0, term.weights
    limit = term.limit if reach > term.limit else NONE
    for step in range(term.delay, node.steps, distinct):
        later = 4 * width * rows * step
        now = Flow(place(later, flow.prior), flow.total + later, flow.exponent)
        if term.kind == SWITCHED:
            add_spikes(now, base + source.bits_at, weights, width, cells * width)
        elif add_values(now, values, short, weights, width, cells * width, limit):
            return True
    return False


@inline
def _sum_events(
    term: Record,
    source: Record,
    sent: Record,
    base: int,
    width: int,
    cells: int,
    listed: int,
    short: bool,
) -> int:
    """The address of the sums: int16 if `short`, and otherwise int32, added up in batches."""
    shorts, sums, most = base + term.shorts_at, base + term.sums_at, LARGEST if short else _BATCH
    stored, nothing = Flow(NONE, shorts, 0), Ending(NONE, NONE, NONE, 0)
    for done in range(0, max(sent.events, 1), most):
        part = Sent(1, cells, listed, sent.shared != 0, sent.pages, done, most)
        add_events(term, source, base, width, part, stored, nothing)
        if not short:
            batch = Flow(sums if done else NONE, sums, 0)
            add_values(batch, shorts, True, NONE, width, cells * width, NONE)
    return shorts if short else sums
