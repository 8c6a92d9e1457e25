"""The leader of Lava's process group. It outlives the worker, and takes the whole group with it.

It does nothing but wait, so no hang of Lava's and no death of the caller can keep it from that.
"""

import ctypes
import os
import signal
import sys
import time
from contextlib import suppress

FAILURE = "p2s: "
"""Starts the line of the group's log that says why it ended."""

POLL_SECONDS = 0.1
GRACE_SECONDS = 2.0
PR_SET_CHILD_SUBREAPER = 36


def main(caller: int, descriptor: int) -> None:
    if sys.platform == "linux":  # the worker's children become ours to wait for when it dies
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if not (worker := os.fork()):
        from p2s.runtime.lava.worker.server import serve

        serve(descriptor)
    try:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        os.close(descriptor)
        _watch(caller, worker)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _end_group()


def report(reason: str) -> None:
    print(f"\n{FAILURE}{' '.join(reason.split())}", file=sys.stderr, flush=True)


def describe_exit(code: int | None) -> str:
    if code is not None and code < 0:
        hint = ", as happens when memory runs out" if code == -signal.SIGKILL else ""
        return f"was killed by {signal.Signals(-code).name}{hint}"
    return "ended early"


def _watch(caller: int, worker: int) -> None:
    while os.getppid() == caller:
        ended, status = os.waitpid(worker, os.WNOHANG)
        if ended:
            report(f"Lava's runtime {describe_exit(os.waitstatus_to_exitcode(status))}")
            return
        time.sleep(POLL_SECONDS)


def _end_group() -> None:
    """SIGTERM lets Python's resource tracker free shared memory. SIGKILL is for the rest."""
    os.killpg(0, signal.SIGTERM)
    os.killpg(0, signal.SIGCONT)
    deadline = time.monotonic() + GRACE_SECONDS
    with suppress(ChildProcessError):
        while time.monotonic() < deadline:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                time.sleep(POLL_SECONDS / 20)
    os.killpg(0, signal.SIGKILL)
