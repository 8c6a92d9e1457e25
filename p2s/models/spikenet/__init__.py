"""SpikeNet: Sparse Spike-Driven Mask Vector Transformer (ICML 2026), written from its equations."""

from p2s.models.spikenet.classifier import SpikeNet
from p2s.models.spikenet.config import SegmenterConfig, SpikeNetConfig
from p2s.models.spikenet.segmenter import SpikeNetSegmenter

__all__ = ["SegmenterConfig", "SpikeNet", "SpikeNetConfig", "SpikeNetSegmenter"]
