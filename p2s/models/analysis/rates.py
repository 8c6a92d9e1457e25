"""Firing rates, and the energy that the papers' formulas make of them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import ArrayLike
from torch import Tensor, nn

from p2s.errors import CloudError
from p2s.models.analysis.watching import watch
from p2s.models.checkpoint import Model
from p2s.models.neurons import LIF
from p2s.models.p2sreslnet.kernel_points import KPConv
from p2s.pointcloud.cloud import Cloud
from p2s.runtime.energy.formula import formula_j


@dataclass
class Firing:
    """`chances` counts neurons times steps."""

    spikes: int = 0
    chances: int = 0


@dataclass
class Operations:
    """A layer's work as the papers count it. `dense` is one step's, were nothing spiking."""

    multiply_adds: float = 0
    accumulates: float = 0
    dense: float = 0
    kernel_point: bool = False


@dataclass
class Analysis:
    """Totals over `clouds` clouds for each layer, by its PyTorch name, in the order of running."""

    steps: int
    clouds: int = 0
    firing: dict[str, Firing] = field(default_factory=lambda: defaultdict(Firing))
    operations: dict[str, Operations] = field(default_factory=lambda: defaultdict(Operations))

    @property
    def layer_rates(self) -> dict[str, float]:
        return {name: layer.spikes / layer.chances for name, layer in self.firing.items()}

    @property
    def block_rates(self) -> dict[str, float]:
        """Each block's spikes over its neurons times steps, as P2SResLNet's paper defines it."""
        blocks: dict[str, Firing] = defaultdict(Firing)
        for name, layer in self.firing.items():
            numbered = re.match(r".*?\.\d+", name)
            block = blocks[numbered[0] if numbered else name.partition(".")[0]]
            block.spikes += layer.spikes
            block.chances += layer.chances
        return {name: block.spikes / block.chances for name, block in blocks.items()}

    def energy(self, kernel_point_only: bool = False) -> dict[str, float]:
        """For one cloud, SpikeNet's equation 28; or P2SResLNet's 15 to 18, without E_kernel."""
        layers = [row for row in self.operations.values() if row.kernel_point >= kernel_point_only]
        multiply_adds = sum(layer.multiply_adds for layer in layers) / self.clouds
        accumulates = sum(layer.accumulates for layer in layers) / self.clouds
        dense = sum(layer.dense for layer in layers) / self.clouds
        return {
            "multiply_adds": multiply_adds,
            "accumulates": accumulates,
            "energy_j": formula_j(multiply_adds, accumulates),
            "non_spiking_energy_j": formula_j(dense, 0),
        }

    def record(self) -> dict[str, Any]:
        formulas = {"spikenet_formula": self.energy()}
        if any(layer.kernel_point for layer in self.operations.values()):
            formulas["p2sreslnet_formula"] = self.energy(kernel_point_only=True)
        rates = {"block_rates": self.block_rates, "layer_rates": self.layer_rates}
        return {"clouds": self.clouds, **formulas, **rates}


def analyse(
    model: Model, clouds: Iterable[Cloud | ArrayLike], category: str | None = None
) -> Analysis:
    """Run the float network on `clouds`. A part segmenter also needs their `category`."""
    analysis = Analysis(getattr(model.network.config, "steps", 1))
    modules = list(model.network.modules())
    inside_kernels = {module.map.linear for module in modules if isinstance(module, KPConv)}

    def count(name: str, module: nn.Module, arguments: tuple[Any, ...], result: Any) -> None:
        if isinstance(module, LIF):
            analysis.firing[name].spikes += int(result.count_nonzero())
            analysis.firing[name].chances += result.numel()
        elif isinstance(module, KPConv):
            features, around = arguments[:2]
            pairs, weight = int((around.indices >= 0).sum()), features.shape[-1] * result.shape[-1]
            analysis.operations[name].kernel_point = True
            _add(analysis, name, features, dense=len(features) * pairs * weight)
        elif isinstance(module, nn.Linear) and module not in inside_kernels:
            _add(analysis, name, arguments[0], dense=arguments[0].numel() * module.out_features)

    for cloud in clouds:
        for prepared in model.preprocessing.prepare(cloud):
            watch(model, prepared, category, count)
            analysis.clouds += 1
    if not analysis.clouds:
        raise CloudError("there are no clouds to analyse; give at least one")
    return analysis


def _add(analysis: Analysis, name: str, inputs: Tensor, dense: int) -> None:
    """`dense` covers every step of `inputs`. Whole numbers are spikes, and a 2 is two of them."""
    layer = analysis.operations[name]
    if inputs.min() >= 0 and inputs.equal(inputs.round()):
        layer.accumulates += dense * float(inputs.double().mean())
        layer.dense += dense / analysis.steps
    else:
        layer.multiply_adds += dense
        layer.dense += dense
