"""Compile networks, verify each against Lava on one real cloud, and estimate what it costs.

    python -m benchmarks.papers MODELNET40_DIR [MODEL|RECIPE]...

Costs are means over ten shapes spread through the test split, and Lava gets the first. A recipe
that has no bundled model is taken untrained, with the firing rates that `p2s init` gives. Every
step is the command that a user would type, in a process of its own.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from p2s.models.bundled import bundled_models
from p2s.training.datasets import open_dataset, spread
from p2s.training.recipe import recipe_names

FULL_SIZE = ["p2sreslnet-modelnet40", "spikenet-modelnet40"]
COST = ("seconds", "cpu_seconds", "peak_bytes")
SHOWN = {
    "compile": ("chip_segments", "cores", "chips", *COST),
    "profile": (
        "synaptic_ops",
        "link_values",
        "host_macs",
        "chip_energy_j",
        "chip_energy_range_j",
        "system_energy_j",
    ),
    "analyse": ("spikenet_formula",),
    "verify": ("identical", "layers", "values", "spikes", "silent_layers", "seconds"),
}


def p2s(*arguments: str) -> dict[str, Any]:
    """The command's JSON, with the time and memory that it took."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "p2s", *arguments, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"p2s {' '.join(arguments)} failed")
    cost = time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024
    return json.loads(output) | dict(zip(COST, map(round, cost), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir")
    parser.add_argument("models", nargs="*", default=FULL_SIZE)
    parser.add_argument("--skip", action="append", default=[], choices=list(SHOWN)[1:])
    options = parser.parse_args()
    shapes = [sample.load().points for sample in spread(open_dataset(options.data_dir).test, 10)]
    for name in options.models:
        with TemporaryDirectory() as folder:
            model, program, clouds = name, f"{folder}/model.p2s", f"{folder}/clouds.npy"
            np.save(clouds, np.stack(shapes))
            if name in recipe_names() and name not in bundled_models():
                model = f"{folder}/model.pt"
                p2s("init", name, "-o", model)
            steps = {
                "compile": (model, "-o", program),
                "profile": (program, clouds),
                "analyse": (model, clouds),
                "verify": (program, clouds, "--limit", "1"),
            }
            for command, arguments in steps.items():
                if command not in options.skip:
                    record = p2s(command, *arguments)
                    shown = {key: record[key] for key in SHOWN[command]}
                    print(name, command, json.dumps(shown), flush=True)


if __name__ == "__main__":
    main()
