"""Turning a node's messages into lists of events, once for all the layers that read it.

Neighbouring rows send much the same spikes. Where that pays, each team of cells has a list of those
that are usual in it, and a cell lists only what it adds to them and what it lacks.
The two lists of each cell come first, and then those of the teams.

A wide, busy node that shares nothing is listed in pages instead: ranges of channels whose weights
mostly stay in the first-level cache.
"""

from numpy import int64, uint16

from p2s.jit import inline, routine
from p2s.jit.lanes import bits, count_bits, full, keep_rolled
from p2s.jit.memory import Pointer, load_first, pointer, store
from p2s.jit.positions import append_positions
from p2s.runtime.fast.cells import Cells, cells_of, count_set, get_values, get_word
from p2s.runtime.fast.tables import EVENT_GROUP, NONE, PAGE_WORDS, TEAM, WORD, Record

_WORDS = 8  # compared at once
_WORTH_A_PAGE = 30  # events a cell: with fewer, its padding and sums cost more than is saved


@routine
def list_events(node: Record, base: int, count: int, found: Record) -> None:
    """List the events of `count` cells, and note in `found` how, and the most that one has."""
    cells, teams = cells_of(node, base), -(-count // TEAM)
    usual = Cells(base + node.usual_at, *cells[1:])
    worth, size = node.worth_sharing, cells.words
    found.shared = worth != NONE and _find_usual(cells, usual, count) >= worth * teams
    if node.paged and not found.shared:
        wanted = -(-_WORTH_A_PAGE * count * cells.words // max(count_set(cells, 0, count), 1))
        size = min(max(wanted, PAGE_WORDS), size)
    found.pages, found.events, end = cells.words // size, 0, 0
    for page in range(found.pages):
        words = page * cells.words // found.pages, (page + 1) * cells.words // found.pages
        starts = starts_of(node, base, count, page)
        starts[0] = end
        if found.shared:
            end, most = _list(node, base, starts, cells, usual, count, words, True, node.levels)
        elif node.levels > 1:
            end, most = _list(node, base, starts, cells, usual, count, words, False, node.levels)
        else:
            end, most = _list(node, base, starts, cells, usual, count, words, False, 1)
        found.events += most


@inline
def starts_of(node: Record, base: int, count: int, page: int) -> Pointer:
    """Where each list of a page begins among the events, and so where the one before it ends."""
    return pointer(base + node.starts_at + 8 * page * (3 * count + 1), int64)


@inline
def _list(
    node: Record,
    base: int,
    starts: Pointer,
    cells: Cells,
    usual: Cells,
    count: int,
    words: tuple[int, int],
    shared: bool,
    levels: int,
) -> tuple[int, int]:
    """Returns where the page's events end, and the most that a cell has."""
    events, blank, end, most = pointer(base + node.events_at, uint16), node.channels, starts[0], 0
    for cell in range(count):
        starts[2 * cell] = start = end
        word, sent = words[0], 0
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
            if word == words[1]:
                break
        most = max(most, sent + end - start)
        starts[2 * cell + 1] = end = _pad(events, end, blank)
        if shared:
            for word in range(*words):
                lacking = get_word(usual, cell // TEAM, word) & ~get_word(cells, cell, word)
                end = append_positions(events, end, lacking, word * WORD)
                keep_rolled()
            end = _pad(events, end, blank)
    starts[2 * count] = end
    for team in range(-(-count // TEAM) if shared else 0):
        for word in range(*words):
            end = append_positions(events, end, get_word(usual, team, word), word * WORD)
            keep_rolled()
        starts[2 * count + team + 1] = end = _pad(events, end, blank)
    return end, most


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
    return count_set(usual, 0, -(-count // TEAM))
