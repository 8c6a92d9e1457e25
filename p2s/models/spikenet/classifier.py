"""SpikeNet for classification."""

from itertools import pairwise

from torch import Tensor, nn

from p2s.models.network import Network
from p2s.models.spikenet.config import SpikeNetConfig
from p2s.models.spikenet.encoder import Encoder


class SpikeNet(Network):
    config_type = SpikeNetConfig

    def __init__(self, config: SpikeNetConfig, channels: int, classes: int) -> None:
        super().__init__(config, channels, classes)
        self.encoder = Encoder(config, channels)
        widths = (config.widths[-1], *config.head)
        self.head = nn.Sequential()
        for inputs, outputs in pairwise(widths):
            self.head.append(nn.Linear(inputs, outputs)).append(nn.BatchNorm1d(outputs))
            self.head.append(nn.ReLU()).append(nn.Dropout(config.dropout))
        self.head.append(nn.Linear(widths[-1], classes))

    def forward(self, clouds: Tensor) -> Tensor:
        features = self.config.leave_network(self.encoder(clouds)[-1].features)
        return self.head(features.amax(dim=-2))
