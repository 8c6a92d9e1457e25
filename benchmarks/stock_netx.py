"""Running .net files under lava-dl's own loader, in a process group that a hang cannot outlive."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from p2s.runtime.lava.compat import enable_lava_dl

WHEEL_FILES = Path(distribution("lava-dl").locate_file("tests/lava/lib/dl/netx"))
NTIDIGITS = WHEEL_FILES / "gts" / "ntidigits"


def run_stock(jobs, patience=240):
    """For each (file, input [channels, steps], arguments of `Network`): the output [channels,
    steps], less the step that each layer lags, and the seconds that it took once started."""
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder, "jobs")
        exchange.write_bytes(pickle.dumps(jobs))
        worker = subprocess.Popen([sys.executable, __file__, exchange], start_new_session=True)
        try:
            if worker.wait(patience):
                raise RuntimeError("netx failed")
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGTERM)
        return pickle.loads(exchange.read_bytes())


def _run(path, raster, arguments):
    from lava.lib.dl import netx
    from lava.magma.core.run_conditions import RunSteps
    from lava.magma.core.run_configs import Loihi2SimCfg
    from lava.proc import io

    net = netx.hdf5.Network(str(path), **arguments)
    steps = raster.shape[1] + len(net)
    source = io.source.RingBuffer(data=np.pad(raster.astype(int), ((0, 0), (0, len(net)))))
    sink = io.sink.RingBuffer(shape=net.out.shape, buffer=steps)
    source.s_out.connect(net.inp)
    net.out.connect(sink.a_in)
    config = Loihi2SimCfg(select_tag="fixed_pt")
    net.run(RunSteps(1), config)
    started = time.perf_counter()
    net.run(RunSteps(steps - 1), config)
    seconds = time.perf_counter() - started
    output = sink.data.get()[:, len(net) :]
    net.stop()
    return output, seconds


if __name__ == "__main__":
    enable_lava_dl()
    file = Path(sys.argv[1])
    file.write_bytes(pickle.dumps([_run(*job) for job in pickle.loads(file.read_bytes())]))
