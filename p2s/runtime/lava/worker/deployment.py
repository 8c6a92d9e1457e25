"""A set of Lava processes, compiled, started and watched."""

import logging
import threading
from multiprocessing.connection import wait

from lava.magma.core.model.sub.model import AbstractSubProcessModel
from lava.magma.core.process.process import AbstractProcess, ProcessServer
from lava.magma.core.process.variable import VarServer
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import AbstractLoihiRunCfg

from p2s.runtime.lava.worker.warden import describe_exit, fail

CHANNEL_DEPTH = 4
"""Messages that a channel holds. All processes meet after each step, so Lava's 64 are not used."""


class _Whole(AbstractProcess):
    """Lava compiles what is wired to one process or lies within it. A circuit may be in pieces."""


class _Parts(AbstractSubProcessModel):
    def __init__(self, whole: _Whole) -> None:
        for index, part in enumerate(whole.proc_params["parts"]):
            setattr(self, f"part{index}", part)


class Deployment:
    def __init__(self, parts: list[AbstractProcess], config: AbstractLoihiRunCfg) -> None:
        self._whole = _Whole(parts=parts)
        self._stopping = threading.Event()
        config.exception_proc_model_map[self._whole] = _Parts
        for part in parts:
            if hasattr(part, "own_model"):
                config.exception_proc_model_map[part] = part.own_model
        self._executable = self._whole.compile(config, {"pypy_channel_size": CHANNEL_DEPTH})

    def start(self) -> None:
        self._whole.create_runtime(executable=self._executable)
        actors = list(self._whole.runtime._messaging_infrastructure.actors)
        threading.Thread(target=self._watch, args=(actors,), daemon=True).start()
        # Lava keeps every process that was ever made, with its weights and a log handler.
        ProcessServer().reset_server()
        VarServer().reset_server()
        logging.getLogger().handlers.clear()

    def run(self, steps: int) -> None:
        self._whole.run(RunSteps(steps))

    def stop(self) -> None:
        self._stopping.set()
        self._whole.stop()
        self._whole.runtime.stop = lambda: None  # each process would stop it again when collected

    def _watch(self, actors: list) -> None:
        """End the worker as soon as one process ends, for the others would wait on it for ever."""
        by_sentinel = {actor.sentinel: actor for actor in actors}
        ended = by_sentinel[wait(list(by_sentinel))[0]]
        if self._stopping.is_set():
            return
        if ended.exception:
            error, trace = ended.exception
            fail(f"a Lava process failed with {type(error).__name__}: {error}", trace)
        fail(f"a Lava process {describe_exit(ended._popen.wait())}")
