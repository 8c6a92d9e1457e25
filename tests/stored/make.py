"""Saves a tiny checkpoint and program of each network, with their scores, for a new format version.

    python tests/stored/make.py tests/stored/version-N

Never run it on an existing version's folder: those files stand for the ones that users have.
"""

import sys
from pathlib import Path

import numpy as np
import torch

import p2s
from p2s.cli import main
from p2s.models import load_model
from p2s.pointcloud.shapes import sample_shapes

NETWORKS = {
    "streamnet": "patches=8 neighbours=4 point_code=[8,8] patch_code=[8,8] local=8 width=8 "
    "features=16 head=8",
    "spikenet-small": "width=4 stages=1 centres=8 neighbours=4 head=[8]",
    "p2sreslnet-small": "width=8 stages=1 depth=1 kernel_points=5 cell=0.2",
}

folder = Path(sys.argv[1])
folder.mkdir()
for name, settings in NETWORKS.items():
    path = folder / f"{name}.pt"
    options = [f"--set=network.{each}" for each in settings.split()]
    try:
        main(["init", f"{name}-modelnet40", f"-o{path}", "--set=preprocessing.points=64", *options])
    except SystemExit as end:
        assert not end.code
    model, program = load_model(path), p2s.compile(path)
    program.save(path.with_suffix(".p2s"))
    points = model.preprocessing.prepare(sample_shapes(64)["chair"])
    with p2s.Session(program) as session, torch.no_grad():
        scores = {
            "program": session.run(points).scores,
            "model": model.network(torch.tensor(points)),
        }
    np.savez(path.with_suffix(".npz"), points=points, **scores)
