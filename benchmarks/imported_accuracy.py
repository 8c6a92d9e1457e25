"""What compiling costs trained SpikingJelly networks in accuracy. Takes a few minutes.

    python -m benchmarks.imported_accuracy MODELNET40_DIR [NETWORK...]

The trainings are short, and nothing is chosen on the test split: the last weights are scored.
"""

import click
import numpy as np
import torch
from spikingjelly.activation_based import functional
from torch.nn import functional as F

import p2s
from benchmarks.jelly_networks import NETWORKS
from p2s.pointcloud.preprocess import Preprocessing
from p2s.training.datasets import open_dataset, prepare_split

POINTS, BATCH, EXAMPLE_BATCH, ALLOWED_LOSS = 64, 32, 4, 0.01


def logits(network, clouds):
    functional.reset_net(network)
    result = network(torch.as_tensor(clouds))
    if isinstance(result, dict):
        return result["logits"]
    return result[0] if isinstance(result, tuple) else result


def train(network, split, epochs):
    clouds, labels = torch.tensor(split.clouds), torch.tensor(split.labels)
    optimiser = torch.optim.AdamW(network.parameters())
    steps = len(labels) // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=epochs * steps)
    for _ in range(epochs):
        for batch in torch.randperm(len(labels)).split(BATCH)[:steps]:
            optimiser.zero_grad()
            F.cross_entropy(logits(network, clouds[batch]), labels[batch]).backward()
            optimiser.step()
            schedule.step()
    network.eval()


@click.command()
@click.argument("folder")
@click.argument("names", nargs=-1, type=click.Choice(list(NETWORKS)))
@click.option("--epochs", default=3, show_default=True)
def main(folder, names, epochs):
    dataset, preprocessing = open_dataset(folder), Preprocessing(POINTS)
    known, test = (prepare_split(dataset, s, preprocessing) for s in (dataset.train, dataset.test))
    count = len(test.labels) // EXAMPLE_BATCH * EXAMPLE_BATCH
    batches = test.clouds[:count].reshape(-1, EXAMPLE_BATCH, POINTS, 3)
    print("| Network | Segments | SpikingJelly | Compiled | Change | Same label |")
    print("|---|---|---|---|---|---|")
    losses = []
    for name in names or NETWORKS:
        torch.manual_seed(0)
        network = NETWORKS[name](len(dataset.classes))
        train(network, known, epochs)
        take = 0 if name == "PointNet" else None
        program = p2s.compile(network, example=known.clouds[:EXAMPLE_BATCH], take=take)
        with torch.no_grad(), p2s.Session(program) as session:
            theirs = np.concatenate([logits(network, each).argmax(-1) for each in batches])
            ours = np.concatenate([session.run(each).labels for each in batches])
        before, after = (np.mean(labels == test.labels[:count]) for labels in (theirs, ours))
        losses.append(before - after)
        print(
            f"| {name} | {len(program.chip_stages)} | {before:.1%} | {after:.1%} "
            f"| {100 * (after - before):+.2f} | {np.mean(ours == theirs):.1%} |",
            flush=True,
        )
    if max(losses) >= ALLOWED_LOSS:
        raise click.ClickException(f"a network lost {100 * max(losses):.2f} points")


if __name__ == "__main__":
    main()
