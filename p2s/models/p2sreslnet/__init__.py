"""P2SResLNet: Point-to-Spike Residual Learning (AAAI 2024), written from its equations."""

from p2s.models.p2sreslnet.classifier import P2SResLNet, convert_to_spikes
from p2s.models.p2sreslnet.config import P2SResLNetConfig

__all__ = ["P2SResLNet", "P2SResLNetConfig", "convert_to_spikes"]
