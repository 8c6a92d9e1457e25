"""The leader of Lava's process group. It outlives the worker, and takes the whole group with it.

It does nothing but wait, so no hang of Lava's and no death of the caller can keep it from that.
"""

import ctypes
import os
import signal
import sys
import time
from contextlib import suppress
from typing import NoReturn

FAILURE = "p2s: "
"""Starts the line of the group's log that says why it ended."""

POLL_SECONDS = 0.05
GRACE_SECONDS = 2.0
PR_SET_CHILD_SUBREAPER = 36


def main(caller: int, descriptor: int) -> None:
    if sys.platform == "linux":  # the worker's children become ours to wait for when it dies
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if not (worker := os.fork()):
        from p2s.runtime.lava.worker.server import serve

        serve(descriptor)
    asked_to_end: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: asked_to_end.append(number))
    os.close(descriptor)
    try:
        while os.getppid() == caller and not asked_to_end:
            ended, status = os.waitpid(worker, os.WNOHANG)
            if ended:
                _report(f"Lava's runtime {describe_exit(os.waitstatus_to_exitcode(status))}")
                break
            time.sleep(POLL_SECONDS)
    finally:
        _end_group()


def fail(reason: str, details: str = "") -> NoReturn:
    """End the group from within the worker. Nothing of Lava's can be trusted to stop by itself."""
    try:
        _report(reason, details)
    finally:
        os.killpg(0, signal.SIGTERM)
        os._exit(1)


def describe_exit(code: int | None) -> str:
    if code is not None and code < 0:
        hint = ", as happens when memory runs out" if code == -signal.SIGKILL else ""
        return f"was killed by {signal.Signals(-code).name}{hint}"
    return "ended early"


def _report(reason: str, details: str = "") -> None:
    print(f"{details}\n{FAILURE}{' '.join(reason.split())}", file=sys.stderr, flush=True)


def _end_group() -> None:
    """SIGTERM lets Python's resource tracker free shared memory. SIGKILL is for the rest."""
    os.killpg(0, signal.SIGTERM)
    os.killpg(0, signal.SIGCONT)
    deadline = time.monotonic() + GRACE_SECONDS
    with suppress(ChildProcessError):
        while time.monotonic() < deadline:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                time.sleep(POLL_SECONDS / 10)
    os.killpg(0, signal.SIGKILL)
