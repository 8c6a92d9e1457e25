"""Train a point classifier in SpikingJelly, compile it, and run it on Lava."""

import torch
from spikingjelly.activation_based import functional, layer, neuron
from torch import nn
from toy_task import NAMES, clouds, print_labels, train

import p2s
from p2s.report import compile_report

STEPS = 2


def unit(inputs, outputs):
    return nn.Sequential(
        layer.Conv1d(inputs, outputs, 1, bias=False), layer.BatchNorm1d(outputs), neuron.LIFNode()
    )


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.branch, self.wide = unit(3, 24), unit(24, 24), unit(24, 48)
        self.head = nn.Linear(48, len(NAMES))
        functional.set_step_mode(self, "m")

    def forward(self, points):
        functional.reset_net(self)
        spikes = self.embed(points.mT.repeat(STEPS, 1, 1, 1))  # [T, B, C, N]
        spikes = self.wide(spikes + self.branch(spikes))
        return self.head(spikes.amax(3).mean(0))


torch.manual_seed(0)
network = train(Classifier())
points, truth = clouds([0])

program = p2s.compile(network, target="loihi2", example=(points,))
compile_report(program).show()
with p2s.Session(program, backend="lava") as session:
    result = session.run(points.numpy())
print_labels(truth, SpikingJelly=network(points).argmax(1), Lava=result.labels)
