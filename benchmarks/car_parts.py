"""Train the small SpikeNet segmenter on ShapeNetPart's cars, and score it on cars it has not seen.

    python -m benchmarks.car_parts SHAPENETPART_DIR

The split is unofficial: of the 158 cars of the test split, every fifth is held out.
"""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import p2s
from p2s.training.datasets import Dataset, open_dataset, training_splits
from p2s.training.evaluate import Scorer, evaluate
from p2s.training.processes import join
from p2s.training.recipe import load_recipe
from p2s.training.starting import starting_model
from p2s.training.trainer import Trainer


def cars_only(dataset: Dataset) -> Dataset:
    cars = [sample for sample in dataset.test if dataset.categories[sample.label] == "car"]
    return replace(dataset, train=[c for i, c in enumerate(cars) if i % 5], test=cars[::5])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir")
    dataset = cars_only(open_dataset(parser.parse_args().data_dir))
    recipe = load_recipe(
        "spikenet-small-shapenetpart", ["data.validation=0", "training.epochs=120"]
    )
    splits = training_splits(dataset, recipe.preprocessing, recipe.data.validation)

    started = time.process_time()
    with join("cpu") as group, TemporaryDirectory() as folder:
        untrained = starting_model(recipe, dataset.classes)
        model = Trainer(recipe, untrained, splits, group, Path(folder, "cars.pt"), None).run(False)
    seconds = round(time.process_time() - started)
    print(f"trained on {len(dataset.train)} cars in {seconds} s of CPU time")

    majority = np.bincount(splits[0].labels.flatten(), minlength=len(dataset.classes))

    def guess(clouds: np.ndarray, categories: np.ndarray) -> np.ndarray:
        return np.broadcast_to(majority, (*clouds.shape[:2], len(majority))).astype(np.float32)

    with p2s.Session(p2s.compile(model)) as session:
        scorers = {
            "majority label": replace(Scorer.of_model(model), run=guess),
            "float": Scorer.of_model(model),
            "compiled": Scorer.of_session(session),
        }
        for name, scorer in scorers.items():
            scores = evaluate(scorer, dataset).items()
            print(
                name, json.dumps({k: round(v, 4) for k, v in scores if isinstance(v, int | float)})
            )


if __name__ == "__main__":
    main()
