"""The bundled StreamNets, compiled, on spoiled ModelNet40 test shapes and on real scanned objects.

    python -m benchmarks.robustness MODELNET40_DIR [SCANS.h5 NAMES.txt]...

A scan counts if its class has a counterpart in ModelNet40, and the model picks among all 40.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
import torch

import p2s
from p2s.pointcloud.preprocess import Preprocessing
from p2s.training.augment import augment
from p2s.training.datasets import open_dataset, prepare_split
from p2s.training.recipe import Augment

MODELS = ("streamnet-modelnet40", "streamnet-robust-modelnet40")
SPOILED = {
    "Any heading": Augment(rotate="vertical"),
    "Noise, σ = 0.02": Augment(jitter=0.02),
    "One view": Augment(partial=1),
    "All three": Augment(rotate="vertical", jitter=0.02, partial=1),
}
COUNTERPARTS = {
    "cabinet": ("dresser", "wardrobe", "night_stand"),
    "chair": ("chair", "stool"),
    "display": ("monitor",),
    "shelf": ("bookshelf",),
}

Trial = tuple[str, np.ndarray, list[tuple[str, ...]]]
"""A title, clouds, and the right answers for each."""


def spoiled_shapes(folder: str) -> Iterator[Trial]:
    dataset = open_dataset(folder, "modelnet40")
    test = prepare_split(dataset, dataset.test, Preprocessing())
    answers = [(dataset.classes[label],) for label in test.labels]
    random = np.random.default_rng(0)
    shuffled = np.stack([random.permutation(cloud) for cloud in test.clouds])
    units = 10 ** random.uniform(-2, 3, (len(shuffled), 1, 1))
    places = random.uniform(-100, 100, (len(shuffled), 1, 3))
    yield "Shuffled, moved and scaled", (shuffled + places) * units, answers
    for title, settings in SPOILED.items():
        torch.manual_seed(0)
        tensors = torch.from_numpy(test.clouds), torch.from_numpy(test.labels)
        yield title, augment(*tensors, settings, Preprocessing())[0].numpy(), answers


def scans(table: str, names: str, classes: tuple[str, ...]) -> Trial:
    named = Path(names).read_text().split()
    with h5py.File(table) as file:
        clouds, labels = file["data"][:].astype(np.float32), file["label"][:].ravel()
    answers = [COUNTERPARTS.get(named[label], (named[label],)) for label in labels]
    known = [index for index, answer in enumerate(answers) if answer[0] in classes]
    return f"Scans, {Path(table).stem}", clouds[known], [answers[index] for index in known]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir")
    parser.add_argument("scans", nargs="*")
    options = parser.parse_args()
    programs = [p2s.compile(name) for name in MODELS]
    classes, files = programs[0].classes, options.scans
    real = [scans(*pair, classes) for pair in zip(files[::2], files[1::2], strict=True)]
    print(f"| Input | Clouds | {' | '.join(MODELS)} |\n|---|---|---|---|")
    for title, clouds, answers in (*spoiled_shapes(options.data_dir), *real):
        cells = [title, f"{len(clouds):,}"]
        for program in programs:
            with p2s.Session(program) as session:
                pairs = zip(session.run(clouds).labels, answers, strict=True)
            cells.append(f"{np.mean([classes[label] in right for label, right in pairs]):.1%}")
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
