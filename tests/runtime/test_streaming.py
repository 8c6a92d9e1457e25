import itertools
import queue
import subprocess
import sys
import threading
import time

import pytest

from p2s.runtime.streaming import ready_batches


def wait_for(condition):
    for _ in range(3000):
        if condition():
            return True
        time.sleep(0.01)
    return False


def test_items_keep_their_order_in_batches_of_bounded_size():
    batches = list(ready_batches(range(200), 7))
    assert list(itertools.chain(*batches)) == list(range(200))
    assert max(map(len, batches)) <= 7


def test_a_live_source_gets_each_result_before_its_next_item():
    sensor = queue.Queue()
    batches = ready_batches(iter(sensor.get, None), 32)
    for number in range(20):
        sensor.put(number)
        assert next(batches) == [number]
    sensor.put(None)
    assert list(batches) == []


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

    items = itertools.chain.from_iterable(ready_batches(source(), 4))
    assert [next(items), next(items)] == [1, 2]
    with pytest.raises(KeyError):
        next(items)


LEAVING_EARLY = """
import threading
from p2s.runtime.streaming import ready_batches

busy = threading.Event()

def source():
    yield 0
    {work}

batches = ready_batches(source(), 1)
next(batches)
busy.wait()
{ending}
"""
IN_TORCH = "import torch; busy.set()\n    while True: torch.rand(200_000).sort()"


@pytest.mark.parametrize(
    ("work", "ending"),
    [
        pytest.param(IN_TORCH + "; yield 1", "batches.close()", id="closed"),
        pytest.param(IN_TORCH, "", id="open, with a slow item"),
        pytest.param("busy.set(); threading.Event().wait()", "", id="blocked for ever"),
    ],
)
def test_python_ends_cleanly_while_a_source_is_at_work(work, ending):
    script = LEAVING_EARLY.format(work=work, ending=ending)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr.decode()) == (0, "")
