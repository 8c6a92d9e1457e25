"""Train, compile, score and run a small segmenter on each scene data set.

    python -m benchmarks.scene_training FOLDER... [--keep OUT]

With a few scans this shows that the whole path learns. It gives no benchmark score.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from p2s.pointcloud.write import write_labels
from p2s.training.datasets import Dataset, open_dataset
from p2s.training.datasets.dataset import point_labels
from p2s.training.metrics import Tally


def p2s(*arguments: object) -> Any:
    command = [sys.executable, "-m", "p2s", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def majority_class(dataset: Dataset) -> dict[str, float]:
    """The scores of always answering with the training split's commonest class."""
    seen = np.concatenate([point_labels(sample.load()) for sample in dataset.train])
    commonest, tally = np.bincount(seen[seen >= 0]).argmax(), Tally(dataset.classes)
    for sample in dataset.test:
        truth = point_labels(sample.load())[None]
        tally.add_labels(truth, np.full_like(truth, commonest))
    return tally.summary()


def trial(folder: Path, out: Path) -> bool:
    dataset = open_dataset(folder)
    model, program = out / f"{dataset.name}.pt", out / f"{dataset.name}.p2s"
    if not model.exists():
        p2s("train", f"spikenet-small-{dataset.name}", folder, "-o", model)
    p2s("compile", model, "-o", program)
    scores = [majority_class(dataset), p2s("eval", model, folder), p2s("eval", program, folder)]

    scene, truth = dataset.test[0].load(), out / f"{dataset.name}-truth.ply"
    scan = Path(dataset.test[0].name)
    if dataset.name == "scannet":
        scan /= f"{scan.name}_vh_clean_2.ply"
    elif dataset.name == "s3dis":  # a room is many files
        write_labels(scan := truth, scene, point_labels(scene), dataset.classes)
    p2s("run", program, scan, "-o", out / f"{dataset.name}.npy")
    labelled = np.count_nonzero(np.load(out / f"{dataset.name}.npy") >= 0)

    cells = [f"{each['miou']:.1%} / {each['overall_accuracy']:.1%}" for each in scores]
    cells = [dataset.name, dataset.test_name, *cells, f"{labelled:,} of {len(scene):,}"]
    print(f"| {' | '.join(cells)} |", flush=True)
    return bool(labelled == len(scene) and scores[2]["miou"] > scores[0]["miou"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--keep", type=Path, help="keep the models here, and reuse them")
    options = parser.parse_args()
    print("| Data | Scored on | Majority class (mIoU / OA) | Float | Compiled | Points labelled |")
    print("|---|---|---|---|---|---|")
    with TemporaryDirectory() as scratch:
        passed = [trial(folder, options.keep or Path(scratch)) for folder in options.folders]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
