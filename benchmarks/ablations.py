"""The papers' ablations at small size, scored on the validation part of ModelNet40.

    python -m benchmarks.ablations MODELNET40_DIR [--all] [--network NAME] [--set KEY=VALUE]...

Each row is the small recipe with one change, beside the paper's figure for its full-size network.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from p2s.training.recipe import load_recipe
from p2s.training.trainer import train

# For each network: the settings that a row changes, and the overall accuracy that its paper claims.
MAIN = {
    "p2sreslnet": {"": 90.6, "connection=and": 89.2, "connection=iand": 89.0, "steps=4": 88.7},
    "spikenet": {"": 93.4, "mask=N": 93.2, "steps=1": 92.8, "steps=2": 93.1},
}
FURTHER = {
    "p2sreslnet": {
        "block=A": 89.4,
        "head=fc_avg": 90.0,
        "head=if_fc_avg": 89.6,
        "head=if_avg_fc": 89.6,
        "decoding=spike": 90.4,
        "steps=6": 88.6,
        "steps=8": 88.9,
        "neuron=leaky_relu block=A decoding=spike": 92.1,
    },
    "spikenet": {
        "steps=4": 93.2,
        "mask=NC": 91.6,
        "mask=CN": 92.0,
        "operator=sum": 93.2,
        "operator=product": 93.0,
        "operator=quotient": 92.7,
        "threshold=0.5": 93.0,
        "threshold=1.5": 92.8,
        "threshold=2.0": 92.6,
        "surrogate=sigmoid": 93.2,
        "neuron=lif": 92.6,
        "residual=plain": 92.2,
        "attention=token": 91.9,
        "attention=self": 92.1,
        'blocks=["conv","conv"]': 92.7,
        'blocks=["spiking_conv","spiking_conv"]': 90.1,
        'blocks=["dssr","dssr"]': 92.2,
        'blocks=["svmt","svmt"]': 92.0,
        'blocks=["svmt","dssr"]': 92.7,
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir")
    parser.add_argument("--all", action="store_true", help="go on past the main ablations")
    parser.add_argument("--network", action="append", choices=list(MAIN))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    print("| Network | Change | Validation accuracy | Paper | Seconds |\n|---|---|---|---|---|")
    for network in options.network or MAIN:
        for change, claim in (MAIN[network] | (FURTHER[network] if options.all else {})).items():
            settings = [f"network.{setting}" for setting in change.split()]
            settings += ["training.keep=last", "chip.epochs=0", "data.validation=0.1"]
            recipe = load_recipe(f"{network}-small-modelnet40", [*options.set, *settings])
            with TemporaryDirectory() as folder:
                history = train(recipe, options.data_dir, Path(folder, "model.pt")).history
            accuracy, seconds = history["validation_overall_accuracy"], history["seconds"]
            cells = network, change or "none", f"{accuracy:.1%}", f"{claim}%", f"{seconds:.0f}"
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
