"""Sharing work among a fixed number of threads, the caller's among them."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, TypeVar

Item = TypeVar("Item")
Done = TypeVar("Done")


def usable_cores() -> int:
    """Fewer than the machine has, where a container or a batch system says so."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Workers:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="p2s-worker")
        self._idle = [None] * (threads - 1)  # a token for each; lists pop and append atomically

    @property
    def idle(self) -> int:
        return len(self._idle)

    def map(self, work: Callable[[Item], Done], items: Sequence[Item]) -> list[Done]:
        """`map`, with whichever threads are idle. So `work` may itself call this.

        Of several errors, the earliest item's is raised.
        """
        if len(items) < 2 or self.threads == 1:
            return [work(item) for item in items]
        results: list[Any] = [None] * len(items)
        errors: dict[int, Exception] = {}
        waiting, taking, stop = enumerate(items), threading.Lock(), threading.Event()

        def drain() -> None:
            while not errors and not stop.is_set():
                with taking:
                    task = next(waiting, None)
                if task is None:
                    return
                try:
                    results[task[0]] = work(task[1])
                except Exception as error:
                    errors[task[0]] = error

        def assist() -> None:
            try:
                drain()
            finally:
                self._idle.append(None)

        helpers: list[Future[None]] = []
        try:
            with suppress(IndexError):
                for _ in items[1:]:
                    self._idle.pop()
                    helpers.append(self._pool.submit(assist))
            drain()
        finally:
            stop.set()
            wait(helpers)
        if errors:
            raise errors[min(errors)]
        return results

    def close(self) -> None:
        self._pool.shutdown()
