"""Drawing a stream's items on a thread, in order and in bounded memory."""

import atexit
import ctypes
import queue
import threading
import time
from collections.abc import Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

Item = TypeVar("Item")

PATIENCE_SECONDS = 0.5
"""How long Python's exit waits for a source to finish its item, and again once interrupted."""


def ready_batches(items: Iterable[Item], most: int) -> Generator[list[Item], None, None]:
    """Draw `items` on another thread, and yield those that have arrived, up to `most` at a time.

    It never waits for a batch to fill, so a fast source gets throughput and a live one low latency.
    At most `most` + 1 items are drawn ahead. An error in the source is raised in its place.
    """
    source = _Source(items, most)
    source.start()
    try:
        while True:
            batch: list[Item] = []
            item = source.arrived.get()
            while not isinstance(item, _End):
                batch.append(item)
                if len(batch) == most or source.arrived.empty():
                    break
                item = source.arrived.get()
            if batch:
                yield batch
            if isinstance(item, _End):
                if item.error:
                    raise item.error
                return
    finally:
        source.abandon()


@dataclass(frozen=True)
class _End:
    error: BaseException | None = None


class _Source(threading.Thread, Generic[Item]):
    """A daemon, because a sensor may block for ever and must not keep the process alive."""

    def __init__(self, items: Iterable[Item], most: int) -> None:
        super().__init__(name="p2s-source", daemon=True)
        self.items, self.abandoned = items, False
        self.arrived: queue.Queue[Item | _End] = queue.Queue(most)

    def run(self) -> None:
        end = _End()
        try:
            for item in self.items:
                if not self.abandoned:
                    self.arrived.put(item)
                if self.abandoned:
                    return
        except BaseException as error:
            end = _End(error)
        if not self.abandoned:
            self.arrived.put(end)

    def abandon(self) -> None:
        self.abandoned = True
        with suppress(queue.Empty):
            self.arrived.get_nowait()  # makes room for an item that waits to be handed over

    def interrupt(self) -> None:
        """Raise `SystemExit` in the thread as soon as it is back in Python code."""
        thread = ctypes.c_ulong(self.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(SystemExit))


@atexit.register
def _stop_sources() -> None:
    """Python aborts if a daemon returns from C++ code, such as torch, while it is ending."""
    for stop in (_Source.abandon, _Source.interrupt):
        sources = [each for each in threading.enumerate() if isinstance(each, _Source)]
        deadline = time.monotonic() + PATIENCE_SECONDS
        for source in sources:
            stop(source)
        for source in sources:
            source.join(deadline - time.monotonic())
