"""The worker: it loads circuits into Lava and runs them, as the caller asks over its link."""

import errno
import resource
import traceback
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any, NoReturn

from p2s.errors import P2SError
from p2s.program.circuit import Circuit
from p2s.runtime.lava.compat import enable_lava
from p2s.runtime.lava.worker.warden import fail

if TYPE_CHECKING:
    from p2s.runtime.lava.board import Board
    from p2s.runtime.lava.worker.deployment import Deployment


class Server:
    def __init__(self, link: Connection) -> None:
        self._link = link
        self._loaded: dict[int, Deployment] = {}

    def simulate(self, key: int, circuit: Circuit, probes: list[str], conv: bool) -> None:
        from p2s.runtime.lava.worker.simulator import deploy

        self._loaded[key] = deploy(circuit, probes, self._link, conv)

    def load(self, key: int, circuit: Circuit, probes: list[str], board: "Board") -> None:
        from p2s.runtime.lava.worker.chip import deploy

        self._loaded[key] = deploy(circuit, probes, self._link, board)

    def measure(self, *arguments: Any) -> dict[str, Any]:
        from p2s.runtime.lava.worker.chip import measure

        return measure(self._link, *arguments)

    def run(self, key: int, steps: int) -> None:
        """Until this returns, the link belongs to the circuit's `Feed` and `Record`."""
        self._loaded[key].run(steps)

    def unload(self, key: int) -> None:
        self._loaded.pop(key).stop()


def serve(descriptor: int) -> NoReturn:
    """Answer requests until one fails."""
    try:
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        if hard_limit != resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
        enable_lava()
        link = Connection(descriptor)
        server = Server(link)
        while True:
            method, arguments = link.recv()
            link.send(getattr(server, method)(*arguments))
    except BaseException as error:
        fail(_describe(error), traceback.format_exc())


def _describe(error: BaseException) -> str:
    if isinstance(error, P2SError):
        return str(error)
    if isinstance(error, OSError) and error.errno == errno.EMFILE:
        return "Lava ran out of file descriptors; raise the limit with `ulimit -n`"
    return f"Lava failed with {type(error).__name__}: {error}"
