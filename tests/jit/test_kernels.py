"""Kernels are compiled once, with a word to the user, for whatever processor there is."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import p2s

FIRE = """
import numpy as np
from p2s.program.host_neurons import fire
settings = dict(threshold=1, voltage_decay=0, current_decay=1, soft_reset=False)
assert fire(np.full((3, 1), 0.6), **settings).ravel().tolist() == [0, 1, 0]
"""
COMPARE = """
import numpy as np
from random_graphs import random_case
from p2s.jit import dots, positions
from p2s.runtime.fast import FastBackend, backend
assert positions.append_positions is positions._by_table and dots.add_dots is dots._by_pairs
backend.ReferenceBackend = None
for seed in range(30):
    case = random_case(seed, widest=10 * seed + 5)
    found = FastBackend().run(case.segment, case.inputs, case.clouds, trace=True)
    np.testing.assert_equal(found.values, case.expected)
"""


def announces(script, folder, **settings):
    environment = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=folder,
        env=environment | {name: str(value) for name, value in settings.items()},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert not done.stdout
    return done.stderr.count("compiling kernels")


def test_a_read_only_install_caches_elsewhere_and_notices_an_upgrade(tmp_path):
    package, unwanted = tmp_path / "p2s", shutil.ignore_patterns("__pycache__", "*.pt")
    shutil.copytree(Path(p2s.__file__).parent, package, ignore=unwanted)
    for blocked in (package / "program" / "__pycache__", tmp_path / "no home"):
        blocked.touch()  # a file in the folder's place stops even root from writing there

    def run(home):
        return announces(FIRE, tmp_path, HOME=tmp_path / home, XDG_CACHE_HOME=tmp_path / home)

    assert [run("home"), run("home")] == [1, 0]
    with (package / "jit" / "vector.py").open("a") as imported:
        imported.write("# upgraded\n")
    assert run("home") == 1
    assert run("no home") == 1


def test_the_engine_is_exact_on_the_plainest_processor(tmp_path):
    plainest = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": tmp_path}
    assert announces(COMPARE, Path(__file__).parents[1], **plainest) == 1
