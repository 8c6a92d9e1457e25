"""What the SLAYER and SpikingJelly examples share: ten generated shapes, and a training loop."""

import numpy as np
import torch

from p2s.pointcloud.preprocess import Preprocessing
from p2s.pointcloud.shapes import sample_shapes

POINTS = 32
NAMES = list(sample_shapes(POINTS))


def clouds(seeds):
    """For each seed, new points on every shape: [clouds, POINTS, 3], and their labels."""
    shapes = np.stack([points for seed in seeds for points in sample_shapes(256, seed).values()])
    labels = torch.arange(len(shapes)) % len(NAMES)
    return torch.from_numpy(Preprocessing(POINTS).prepare(shapes)), labels


def train(network, steps=120):
    points, labels = clouds(range(1, 21))
    optimiser = torch.optim.Adam(network.parameters(), lr=0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for batch in torch.randint(len(labels), (steps, 20)):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(points[batch]), labels[batch]).backward()
        optimiser.step()
        schedule.step()
    return network.eval()


def print_labels(truth, **labels):
    for source, found in labels.items():
        right = int(np.sum(np.asarray(found) == truth.numpy()))
        print(f"{source}: {right} of {len(truth)} right: {' '.join(NAMES[i] for i in found)}")
