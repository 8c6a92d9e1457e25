"""Measure a program's time and energy on a Loihi 2 of Intel's research cloud.

    python examples/profile_on_inrc.py PROGRAM.p2s PARTITION [CLOUD_FILE...]

Compile anywhere, copy the .p2s file to the INRC machine, and `pip install ".[lava]"` there, beside
Intel's lava-loihi extension. `sinfo` lists the partitions.
"""

import sys
from pathlib import Path

import p2s
from p2s.report import profile
from p2s.runtime.lava import Board

path, partition, *files = sys.argv[1:]
try:
    report = profile(
        p2s.load(path),
        files or None,
        backend="loihi2",
        board=Board(partition=partition),
        readings=Path(path).with_suffix(".readings.json"),  # for `p2s calibrate`
    )
except p2s.P2SError as error:
    sys.exit(f"error: {error}")
report.show()
report.write_html(Path(path).with_suffix(".html"))
