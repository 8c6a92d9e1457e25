import itertools
import queue
import threading
import time

import pytest

from p2s.runtime.streaming import ordered_map, ready_batches


def wait_for(condition):
    for _ in range(3000):
        if condition():
            return True
        time.sleep(0.01)
    return False


def test_work_overlaps_and_results_keep_their_order():
    second_done = threading.Event()

    def work(number):
        if number == 0:
            assert second_done.wait(30)
        second_done.set()
        return -number

    assert list(ordered_map(work, range(200), workers=2)) == [-n for n in range(200)]


def test_a_live_source_gets_each_result_before_its_next_item():
    sensor = queue.Queue()
    results = ordered_map(sum, ready_batches(iter(sensor.get, None), 32), workers=2)
    for number in range(20):
        sensor.put(number)
        assert next(results) == number
    sensor.put(None)
    assert list(results) == []


def test_an_endless_source_is_drawn_only_a_little_ahead_and_let_go():
    before, drawn = set(threading.enumerate()), []
    batches = ready_batches((drawn.append(n) or n for n in itertools.count()), 4)
    taken = len(next(batches))
    assert wait_for(lambda: len(drawn) == taken + 5)
    assert next(batches) == list(range(taken, taken + 4))
    batches.close()
    assert wait_for(lambda: set(threading.enumerate()) <= before)
    assert len(drawn) <= taken + 10


def test_errors_come_in_their_place():
    def source():
        yield from (1, 2)
        raise KeyError("unplugged")

    for results, error in (
        (ordered_map(lambda n: 2 // n, source()), KeyError),
        (ordered_map(lambda n: 2 // n, [1, 2, 0, 4], workers=3), ZeroDivisionError),
    ):
        assert [next(results), next(results)] == [2, 1]
        with pytest.raises(error):
            next(results)
