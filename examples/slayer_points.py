"""Train a point classifier of real SLAYER blocks, compile it, and run it on Lava.

lava-dl cannot export this network: it has a shortcut, a pooling over points and a float head.
"""

import torch
from torch import nn
from toy_task import NAMES, clouds, print_labels, train

import p2s
from p2s.report import compile_report
from p2s.runtime.lava.compat import enable_lava_dl

enable_lava_dl()  # on Python 3.11 and later, Lava does not import without this
from lava.lib.dl import slayer  # noqa: E402

STEPS = 4


def dense(inputs, outputs):
    neuron = {"threshold": 1, "current_decay": 1, "voltage_decay": 0.25}
    neuron |= {"tau_grad": 0.01, "scale_grad": 10, "norm": slayer.neuron.norm.MeanOnlyBatchNorm}
    return slayer.block.cuba.Dense(neuron, inputs, outputs, weight_scale=2, delay_shift=False)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.branch, self.wide = dense(3, 24), dense(24, 24), dense(24, 48)
        self.head = nn.Linear(48, len(NAMES))

    def forward(self, points):
        held = slayer.utils.time.replicate(2 * points.mT[..., None], STEPS)  # [B, 3, N, 1, T]
        spikes = self.embed(held)
        spikes = self.wide(spikes + self.branch(spikes))
        return self.head(spikes.amax(2).mean((2, 3)))


torch.manual_seed(0)
network = train(Classifier())
points, truth = clouds([0])

program = p2s.compile(network, target="loihi2", example=(points,))
compile_report(program).show()
with p2s.Session(program, backend="lava") as session:
    result = session.run(points.numpy())
print_labels(truth, SLAYER=network(points).argmax(1), Lava=result.labels)
