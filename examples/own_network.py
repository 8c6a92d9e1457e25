"""Train a network of your own on a folder of your own files, and compile it.

    python examples/own_network.py FOLDER OUT.p2s

FOLDER holds a folder of cloud files for each class. Afterwards, `p2s run OUT.p2s FILE...` needs
none of this code.
"""

import sys
from pathlib import Path

from torch import nn

import p2s
from p2s.models import IF, Config, LinearNorm, Network, register_network, repeat_steps
from p2s.report import compile_report
from p2s.training.recipe import load_recipe
from p2s.training.trainer import train


class Settings(Config):
    width: int = 32
    steps: int = 2


class SpikingPointNet(Network):
    config_type = Settings

    def __init__(self, config, channels, classes):
        super().__init__(config, channels, classes)
        self.embed = LinearNorm(channels, config.width)
        self.wide = LinearNorm(config.width, 2 * config.width, bias=-1.0)
        self.fire = IF()
        self.head = nn.Linear(2 * config.width, classes)

    def forward(self, clouds):  # [B, N, channels]
        spikes = self.embed(repeat_steps(clouds, self.config.steps), self.fire)
        return self.head(self.wide(spikes, self.fire).amax(2).mean(0))


folder, output = map(Path, sys.argv[1:])
register_network("spiking-pointnet", SpikingPointNet)
recipe = load_recipe(Path(__file__).with_suffix(".toml"))
model = train(recipe, folder, output.with_suffix(".pt"))

program = p2s.compile(model, target="loihi2")
compile_report(program).show()
program.save(output)
