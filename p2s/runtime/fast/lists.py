"""Turning a node's messages into lists of events, once for all the layers that read it.

Neighbouring rows send much the same spikes. Where that pays, each team of cells has a list of those
that are usual in it, and a cell lists only what it adds to them and what it lacks. The two lists of
each cell come first, and then those of the teams.
"""

from numpy import int64, uint16

from p2s.jit import inline, routine
from p2s.jit.lanes import bits, count_bits, full, keep_rolled
from p2s.jit.memory import Pointer, load_first, pointer, store
from p2s.jit.positions import append_positions
from p2s.runtime.fast.cells import Cells, cells_of, get_values, get_word
from p2s.runtime.fast.tables import EVENT_GROUP, NONE, TEAM, WORD, Record

_WORDS = 8  # compared at once


@routine
def list_events(node: Record, base: int, count: int, found: Record) -> None:
    """List the events of `count` cells. `found` gets the most that one has, and if they share."""
    cells, teams = cells_of(node, base), -(-count // TEAM)
    usual = Cells(base + node.usual_at, *cells[1:])
    worth = node.worth_sharing
    found.shared = worth != NONE and _find_usual(cells, usual, count) >= worth * teams
    if found.shared:
        found.events = _list(node, base, cells, usual, count, True, node.levels)
    elif node.levels > 1:
        found.events = _list(node, base, cells, usual, count, False, node.levels)
    else:
        found.events = _list(node, base, cells, usual, count, False, 1)


@inline
def _list(
    node: Record, base: int, cells: Cells, usual: Cells, count: int, shared: bool, levels: int
) -> int:
    events, starts = pointer(base + node.events_at, uint16), pointer(base + node.starts_at, int64)
    blank, end, most = node.channels, 0, 0
    for cell in range(count):
        starts[2 * cell] = start = end
        word = sent = 0
        while True:
            own = get_word(cells, cell, word)
            if shared:
                sent += count_bits(own & get_word(usual, cell // TEAM, word))
                own &= ~get_word(usual, cell // TEAM, word)
            end = append_positions(events, end, own, word * WORD)
            for level in range(1, levels):
                above = bits(get_values(cells, cell, word) > level)
                end = append_positions(events, end, above, word * WORD)
                keep_rolled()
            word += 1
            keep_rolled()
            if word == cells.words:
                break
        most = max(most, sent + end - start)
        starts[2 * cell + 1] = end = _pad(events, end, blank)
        if shared:
            for word in range(cells.words):
                lacking = get_word(usual, cell // TEAM, word) & ~get_word(cells, cell, word)
                end = append_positions(events, end, lacking, word * WORD)
                keep_rolled()
            end = _pad(events, end, blank)
    starts[2 * count] = end
    for team in range(-(-count // TEAM) if shared else 0):
        for word in range(cells.words):
            end = append_positions(events, end, get_word(usual, team, word), word * WORD)
            keep_rolled()
        starts[2 * count + team + 1] = end = _pad(events, end, blank)
    return most


@inline
def _pad(events: Pointer, end: int, blank: int) -> int:
    """The blank is the number of an input without weights."""
    store(events, end, full(blank, uint16, EVENT_GROUP))
    return (end + EVENT_GROUP - 1) & -EVENT_GROUP


@inline
def _find_usual(cells: Cells, usual: Cells, count: int) -> int:
    """Write the bits that five or more of each team have, and return how many they are."""
    flags, common, words = pointer(cells.bits, int64), pointer(usual.bits, int64), cells.words
    for first in range(0, count, TEAM):
        for word in range(0, words, _WORDS):
            one = two = three = four = five = full(0, int64, _WORDS)
            for member in range(first, min(first + TEAM, count)):
                sent = load_first(flags, member * words + word, _WORDS, words - word)
                five |= four & sent
                four |= three & sent
                three |= two & sent
                two |= one & sent
                one |= sent
            store(common, first // TEAM * words + word, five)
    total = 0
    for index in range(-(-count // TEAM) * words):
        total += count_bits(common[index])
    return total
