"""Overlapping the stages of a stream on threads, in order and in bounded memory."""

import queue
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import TypeVar

Item = TypeVar("Item")
Done = TypeVar("Done")


@dataclass(frozen=True)
class _End:
    error: BaseException | None = None


def ready_batches(items: Iterable[Item], most: int) -> Generator[list[Item], None, None]:
    """Draw `items` on another thread, and yield those that have arrived, up to `most` at a time.

    It never waits for a batch to fill, so a fast source gets throughput and a live one low latency.
    At most `most` + 1 items are drawn ahead. An error in the source is raised in its place.
    """
    arrived: queue.Queue[Item | _End] = queue.Queue(most)
    abandoned = threading.Event()

    def draw() -> None:
        end = _End()
        try:
            for item in items:
                if not abandoned.is_set():
                    arrived.put(item)
                if abandoned.is_set():
                    return
        except BaseException as error:
            end = _End(error)
        if not abandoned.is_set():
            arrived.put(end)

    # A daemon, because a sensor may block for ever and must not keep the process alive.
    threading.Thread(target=draw, name="p2s-source", daemon=True).start()
    try:
        while True:
            batch: list[Item] = []
            item = arrived.get()
            while not isinstance(item, _End):
                batch.append(item)
                if len(batch) == most or arrived.empty():
                    break
                item = arrived.get()
            if batch:
                yield batch
            if isinstance(item, _End):
                if item.error:
                    raise item.error
                return
    finally:
        abandoned.set()
        with suppress(queue.Empty):
            arrived.get_nowait()  # makes room for a source that is waiting to hand over an item


def ordered_map(
    work: Callable[[Item], Done], items: Iterable[Item], workers: int = 1
) -> Generator[Done, None, None]:
    """`map`, with `workers` items in work at once while the next is drawn and the last is used.

    Closing the result drops the items that wait, and returns once those in work are finished.
    """
    pool = ThreadPoolExecutor(workers, thread_name_prefix="p2s-work")
    try:
        started = (pool.submit(work, item) for item in items)
        with closing(ready_batches(started, workers)) as batches:
            for batch in batches:
                for future in batch:
                    yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)
