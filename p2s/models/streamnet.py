"""StreamNet: a classifier that crosses to the chip once and back once.

The host cuts a cloud into patches and codes them as spikes. Patch after patch streams through the
whole spiking encoder, and only spike counts come back.
"""

from typing import Any, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from p2s.errors import ModelError
from p2s.models.fused import has_hooks, on_triton, runs_as
from p2s.models.fused.membrane import max_pool
from p2s.models.geometry import farthest_points, gather, nearest
from p2s.models.layers import LinearNorm, chain_fuses, fire_chain, repeat_steps
from p2s.models.network import Config, Network
from p2s.models.neurons import IF
from p2s.models.norm import Norm
from p2s.models.surrogates import SurrogateName

THINNEST = 0.01
SPARSE, RARE = -0.8, -1.5
"""Starting biases: for most neurons, and for those whose spikes are pooled."""


class StreamNetConfig(Config):
    patches: PositiveInt = 64
    neighbours: NonNegativeInt = 16
    """Points about each centre that the chip sees one by one. With 0 it sees only descriptions."""
    radii: tuple[PositiveFloat, ...] = (0.2, 0.5)
    """Balls about each centre whose density, mean and covariance describe the patch."""
    proportions: bool = True
    """Also describe how thin, flat or round each ball's points are."""
    point_code: tuple[PositiveInt, PositiveInt] = (32, 64)
    """Widths of the host's hidden layer and of its spikes, for each neighbour."""
    patch_code: tuple[PositiveInt, PositiveInt] = (128, 128)
    """The same for each patch."""
    local: PositiveInt = 96
    width: PositiveInt = 256
    shortcuts: NonNegativeInt = 2
    features: PositiveInt = 512
    head: PositiveInt = 256
    dropout: float = Field(default=0.3, ge=0, lt=1)
    """In the head."""
    patch_dropout: float = Field(default=0.0, ge=0, lt=1)
    """Training leaves up to this share of a cloud's patches out of the count."""
    code_dropout: float = Field(default=0.0, ge=0, lt=1)
    """The share of training clouds without their patch code, so that the neighbours matter too."""
    steps: PositiveInt = 1
    neuron: Literal["if", "relu"] = "if"
    """With "relu" the network is its own non-spiking control, or a teacher."""
    surrogate: SurrogateName = "slayer"
    spread: PositiveFloat = 1.0


class StreamNet(Network):
    config_type = StreamNetConfig

    def __init__(self, config: StreamNetConfig, channels: int, classes: int) -> None:
        super().__init__(config, channels, classes)
        if channels > 3 and not config.neighbours:
            raise ModelError("a point's features enter as neighbours; raise network.neighbours")
        balls, joined = len(config.radii), config.patch_code[1]
        described = 21 + 15 * balls if config.proportions else 15 + 10 * balls
        self.patch_code = Code(config, described, *config.patch_code)
        if config.neighbours:
            self.point_code = Code(config, 3 + channels, *config.point_code)
            self.local = Layer(config, config.point_code[1], config.local, RARE)
            joined += config.local
        self.join = LinearNorm(joined, config.width, SPARSE)
        self.shortcuts = nn.ModuleList(Shortcut(config) for _ in range(config.shortcuts))
        self.neuron = make_neuron(config)
        self.features = Layer(config, config.width, config.features, RARE)
        self.head = nn.Sequential(
            Norm(config.features),
            nn.Dropout(config.dropout),
            LinearNorm(config.features, config.head),
            nn.ReLU(),
            nn.Dropout(config.dropout),
            nn.Linear(config.head, classes),
        )

    def forward(self, clouds: Tensor) -> Tensor:
        config, points = self.config, clouds[..., :3]
        if (most := max(config.patches, config.neighbours)) > points.shape[1]:
            raise ModelError(
                f"StreamNet picks {most:,} of a cloud's points, and it has {points.shape[1]:,}; "
                "lower network.patches and network.neighbours, or raise preprocessing.points"
            )
        centres = gather(points, farthest_points(points, config.patches))
        description = describe_patches(points, centres, config.radii)
        if config.proportions:
            description = torch.cat([description, *proportions(description, config.radii)], -1)
        spikes = self.patch_code(description)
        if self.training and config.code_dropout:
            kept = torch.rand_like(points[:, :1, :1]) >= config.code_dropout
            spikes = spikes * kept.to(spikes.dtype)
        if config.neighbours:
            near = gather(clouds, nearest(points, centres, config.neighbours))
            offsets = near[..., :3] - centres[:, :, None]
            point_spikes = self.point_code(torch.cat([5 * offsets, near], -1))
            spikes = torch.cat([max_pool(self.local(point_spikes)), spikes], -1)
        counts = self._count(self.features(self._encode(spikes)))
        return self.head(torch.log1p(counts.sum(0)))

    def _encode(self, spikes: Tensor) -> Tensor:
        if all(runs_as(shortcut, Shortcut) for shortcut in self.shortcuts):
            layers: list[Any] = [self.join, *(shortcut.layer for shortcut in self.shortcuts)]
            neurons: list[Any] = [*(shortcut.neuron for shortcut in self.shortcuts), self.neuron]
            skipped = self.join, self.shortcuts, self.neuron
            if chain_fuses(layers, neurons, spikes) and not has_hooks(*skipped):
                return fire_chain(layers, neurons, spikes)[0]
        membrane = self.join(spikes)
        for shortcut in self.shortcuts:
            membrane = shortcut(membrane)
        return self.neuron(membrane)

    def _count(self, spikes: Tensor) -> Tensor:
        if not (self.training and self.config.patch_dropout):
            return spikes.sum(-2)
        draws = torch.rand(spikes.shape[1:3], device=spikes.device)
        wide = torch.promote_types(spikes.dtype, torch.float32)
        kept = (draws >= self.config.patch_dropout * torch.rand_like(draws[:, :1])).to(wide)
        weights = kept / kept.mean(-1, keepdim=True).clamp(min=1e-6)
        return (weights[:, None] @ spikes).squeeze(-2).to(wide)


def make_neuron(config: StreamNetConfig) -> nn.Module:
    return IF(1.0, config.surrogate, config.spread) if config.neuron == "if" else nn.ReLU()


class Layer(LinearNorm):
    """Weights, norm and neuron."""

    def __init__(self, config: StreamNetConfig, inputs: int, outputs: int, bias: float) -> None:
        super().__init__(inputs, outputs, bias)
        self.neuron = make_neuron(config)

    def forward(self, values: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(values, self.neuron)


class Code(nn.Module):
    """The host's float layers, from real features to spikes [T, ...]."""

    def __init__(self, config: StreamNetConfig, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.steps = config.steps
        self.hidden = LinearNorm(inputs, hidden)
        self.output = Layer(config, hidden, outputs, SPARSE)

    def forward(self, features: Tensor) -> Tensor:
        return self.output(repeat_steps(self.hidden(features).relu(), self.steps))


class Shortcut(nn.Module):
    """A membrane shortcut: what the neurons make of a potential is added to it."""

    def __init__(self, config: StreamNetConfig) -> None:
        super().__init__()
        self.neuron = make_neuron(config)
        self.layer = LinearNorm(config.width, config.width)

    def forward(self, membrane: Tensor) -> Tensor:
        return membrane + self.layer(self.neuron(membrane))


def describe_patches(points: Tensor, centres: Tensor, radii: tuple[float, ...]) -> Tensor:
    """[B, M, 15 + 10·radii]: each centre, the cloud's extent and spread, and the shape nearby."""
    has_kernel = points.is_cpu or on_triton(points)
    if has_kernel and points.dtype == torch.float32 and not points.requires_grad:
        return torch.ops.p2s.describe_patches(points, centres, torch.tensor(radii, device="cpu"))
    with torch.autocast(points.device.type, enabled=False):
        powers = torch.cat([torch.ones_like(points[..., :1]), points, _products(points)], -1)
        whole = torch.cat([centres.amin(1), centres.amax(1), 4 * powers[..., 4:].mean(1)], -1)
        parts = [centres, whole[:, None].expand(-1, centres.shape[1], -1)]
        lifted = torch.cat([points, powers[..., :1], (points * points).sum(-1, keepdim=True)], -1)
        for radius in radii:
            # One product gives radius² − distance², the weight of a point inside the ball.
            reach = radius**2 - (centres * centres).sum(-1, keepdim=True)
            ball = torch.cat([2 * centres, reach, -torch.ones_like(reach)], -1)
            sums = (ball @ lifted.mT).relu_() @ powers
            mass, moments = sums[..., :1], sums[..., 1:] / sums[..., :1]
            mean, squares = moments[..., :3], moments[..., 3:]
            density = torch.log(mass * (8 / (points.shape[1] * radius**4))) / 2
            covariance = (squares - _products(mean)) * (8 / radius**2)
            parts += [density, (mean - centres) * (3 / radius), covariance]
        return torch.cat(parts, -1)


def proportions(description: Tensor, radii: tuple[float, ...]) -> list[Tensor]:
    """Ratios and logarithms of a description, which one hidden layer would learn poorly."""
    centres, low, high = description[..., :3], description[..., 3:6], description[..., 6:9]
    extent = high - low + 2 * THINNEST
    parts = [(2 * centres - low - high) / extent, extent.log()]
    if radii:
        balls = description[..., 15:].unflatten(-1, (len(radii), 10))
        # Without a floor, a flat patch would give away how its file rounded the coordinates.
        floors = [balls[..., i, 4:7] + 8 * (THINNEST / r) ** 2 for i, r in enumerate(radii)]
        variances = torch.stack(floors, -2)
        (xx, yy, zz), (xy, yz, zx) = variances.unbind(-1), balls[..., 7:].unbind(-1)
        trace = xx + yy + zz
        anisotropy = (xx * xx + yy * yy + zz * zz + 2 * (xy * xy + yz * yz + zx * zx)) / trace**2
        volume = xx * (yy * zz - yz * yz) + xy * (2 * yz * zx - zz * xy) - yy * zx * zx
        roundness = (27 * volume / trace**3).clamp(min=1e-4)
        parts += [variances.flatten(-2).log() / 2, 6 * anisotropy, roundness.log() / 2]
    return parts


def _products(vectors: Tensor) -> Tensor:
    """xx, yy, zz, xy, yz and zx."""
    turned = torch.cat([vectors[..., 1:], vectors[..., :1]], -1)
    return torch.cat([vectors * vectors, vectors * turned], -1)
