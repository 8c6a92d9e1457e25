"""However a run ends, it ends soon, says why, and leaves nothing behind."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
from lava_support import assert_same, chain_case, lava_processes, survivors

from p2s.errors import BackendError
from p2s.runtime.lava import LavaBackend

CASE = chain_case()

CALLER = """
import resource, signal, sys, time
from lava_support import chain_case
from p2s.errors import P2SError
from p2s.runtime.lava import LavaBackend, simulator

case, long_case = chain_case(), chain_case(rows=100_000)
lava = LavaBackend(2)
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
{}
except (P2SError, KeyboardInterrupt) as error:
    sys.exit(repr(error))
"""


def caller(*lines):
    script = CALLER.format("\n".join(f"    {line}" for line in lines))
    return subprocess.Popen(
        [sys.executable, "-c", script],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run(lava):
    assert_same(lava.run(CASE.segment, CASE.inputs, 1).values, CASE.expected)


def started(lava):
    """Runs once. Nothing that Lava maps has a name in /dev/shm, so nothing can stay there."""
    run(lava)
    group = lava_processes()
    mapped = {region.path for region in group[1].memory_maps()}
    assert not [path for path in mapped if path.startswith("/dev/shm") and Path(path).exists()]
    return group


@pytest.mark.parametrize(
    ("victim", "number", "message"),
    [
        (4, signal.SIGKILL, "chain: a Lava process was killed by SIGKILL"),
        (4, signal.SIGSTOP, "chain: Lava made no progress for 2 s"),
        (1, signal.SIGKILL, "chain: Lava's runtime was killed by SIGKILL"),
        (0, signal.SIGTERM, "chain: Lava was stopped from outside"),
    ],
)
def test_a_crash_or_stall_in_mid_run(victim, number, message):
    with closing(LavaBackend(2, step_limit_s=2 if number == signal.SIGSTOP else 60)) as lava:
        group = started(lava)
        threading.Timer(0.2, group[victim].send_signal, [number]).start()
        with pytest.raises(BackendError, match=message):
            lava.run(CASE.segment, chain_case(rows=100_000).inputs, 1)
        assert not survivors(group, seconds=0)
        if number == signal.SIGSTOP:
            run(lava)  # the next call starts afresh


def test_an_exception_inside_a_process_is_reported():
    with closing(LavaBackend(2)) as lava:
        group = started(lava)
        circuit = lava.circuit(CASE.segment, 8)
        with pytest.raises(
            BackendError, match="a Lava process failed with ValueError: cannot resh"
        ):
            lava.record(circuit, {"x": np.zeros((2, 5))}, 2)
        assert not survivors(group, seconds=0)


def test_closing_from_another_thread_ends_a_run():
    lava = LavaBackend(2)
    group = started(lava)
    closer = threading.Timer(0.2, lava.close)
    closer.start()
    with pytest.raises(BackendError):
        lava.run(CASE.segment, chain_case(rows=100_000).inputs, 1)
    closer.join()
    assert not survivors(group)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL, None])
def test_the_end_of_the_caller_is_the_end_of_lava(number):
    """Without a signal, the script just ends without closing."""
    work = "lava.run(case.segment, long_case.inputs, 1)" if number else "time.sleep(1)"
    with caller("lava.run(case.segment, case.inputs, 1)", "print(flush=True)", work) as script:
        script.stdout.readline()
        group = lava_processes(script.pid)
        assert len(group) > 2
        if number:
            script.send_signal(number)
        _, errors = script.communicate(timeout=30)
    assert errors == ("KeyboardInterrupt()\n" if number == signal.SIGINT else "")
    assert not survivors(group)


def test_lava_ends_even_if_its_warden_is_killed_with_the_caller():
    with caller(
        "lava.run(case.segment, case.inputs, 1)", "print(flush=True)", "signal.pause()"
    ) as script:
        script.stdout.readline()
        group = lava_processes(script.pid)
        group[0].kill()
        script.kill()
    assert not survivors(group)


@pytest.mark.parametrize(
    ("limits", "foresight", "message"),
    [
        ((32, 94), True, ""),
        ((93, 93), True, "need 94 file descriptors, and the limit is 93"),
        ((32, 32), False, "Lava ran out of file descriptors"),
    ],
)
def test_a_low_descriptor_limit(limits, foresight, message):
    with caller(
        f"resource.setrlimit(resource.RLIMIT_NOFILE, {limits})",
        "" if foresight else "simulator.DESCRIPTORS_PER_PROCESS = simulator.SPARE_DESCRIPTORS = 0",
        "lava.run(case.segment, case.inputs, 1)",
    ) as script:
        _, errors = script.communicate(timeout=60)
    assert script.returncode == bool(message)
    assert message in errors
    assert errors.count("\n") == bool(message)


def test_closing_returns_every_descriptor_and_process():
    me = psutil.Process()
    before = me.num_fds(), len(me.children())
    with closing(LavaBackend(2)) as lava:
        group = started(lava)
        lava.run(replace(CASE.segment), CASE.inputs, 1)
        assert lava_processes()[0] == group[0]
    assert (me.num_fds(), len(me.children())) == before
    assert not survivors(group, seconds=0)
