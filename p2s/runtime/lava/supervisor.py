"""Running Lava in a process group of its own, since it hangs on errors and leaves orphans."""

import os
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

from p2s.errors import BackendError
from p2s.runtime.lava.worker.warden import FAILURE, GRACE_SECONDS

BOOTSTRAP = """
import sys
sys.path[:] = sys.argv[3:]
from p2s.runtime.lava.worker.warden import main
main(int(sys.argv[1]), int(sys.argv[2]))
"""

# Lava forks, which thread pools do not survive, and its processes already fill the cores.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


class Worker:
    """The caller's end of the process group. After any failure, it is closed."""

    def __init__(self) -> None:
        try:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115
            self._socket, theirs = socket.socketpair()
            self._socket.setblocking(True)
            with theirs:
                theirs.setblocking(True)
                self._link = Connection(os.dup(self._socket.fileno()))
                arguments = [str(os.getpid()), str(theirs.fileno()), *map(str, sys.path)]
                self._warden = subprocess.Popen(
                    [sys.executable, "-c", BOOTSTRAP, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=self._log,
                    stderr=self._log,
                    pass_fds=[theirs.fileno()],
                    env=os.environ | ONE_THREAD,
                    start_new_session=True,
                )
        except OSError as error:
            raise BackendError(f"cannot start Lava: {error.strerror}; see `ulimit -a`") from error
        self._end = weakref.finalize(self, _end_group, self._warden, os.getpid())

    @property
    def alive(self) -> bool:
        return self._end.alive

    @contextmanager
    def exchange(self, task: str, patience: float) -> Iterator[Connection]:
        """The link to the worker, which may stay silent for `patience` seconds at a time."""
        try:
            limit = struct.pack("ll", *divmod(max(round(patience * 1e6), 1), 10**6))
            for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
                self._socket.setsockopt(socket.SOL_SOCKET, option, limit)
            yield self._link
        except BlockingIOError:
            self.close()
            raise BackendError(f"{task}: Lava made no progress for {patience:.0f} s") from None
        except (EOFError, OSError):
            reason, log = self._post_mortem()
            raise BackendError(f"{task}: {reason}") from RuntimeError(f"Lava's output:\n{log}")
        except BaseException:  # the conversation cannot be taken up where it broke off
            self.close()
            raise

    def call(self, task: str, patience: float, method: str, *arguments: Any) -> Any:
        with self.exchange(task, patience) as link:
            link.send((method, arguments))
            return link.recv()

    def close(self) -> None:
        self._end()
        for resource in (self._link, self._socket, self._log):
            resource.close()

    def _post_mortem(self) -> tuple[str, str]:
        log = ""
        if self.alive:
            self._end()
            self._log.seek(0)
            log = self._log.read().decode(errors="replace")
        self.close()
        lines = log.strip().splitlines()
        reasons = [line.removeprefix(FAILURE) for line in lines if line.startswith(FAILURE)]
        return next(iter(reasons), "Lava was stopped from outside"), log


def _end_group(warden: subprocess.Popen, owner: int) -> None:
    if os.getpid() != owner:  # a fork of the caller is ending
        return
    with suppress(subprocess.TimeoutExpired):
        warden.terminate()
        warden.wait(2 * GRACE_SECONDS)
    with suppress(ProcessLookupError, PermissionError):  # only if the warden itself was harmed
        os.killpg(warden.pid, signal.SIGKILL)
    warden.wait()
