"""Point classifiers in SpikingJelly, each in another of the styles that research code has.

All take [B, N, 3]. None knows of p2s, and their differences are the point, so they share no code.
"""

import torch
from einops import rearrange, reduce, repeat
from spikingjelly.activation_based import functional, layer, neuron, surrogate
from torch import nn
from torch.nn import functional as F


class PointNet(nn.Module):
    """[T, B, C, N] through `layer` wrappers, with a learnt input transform and two outputs."""

    def __init__(self, classes=40, T=4):
        super().__init__()
        self.T = T
        self.stn = nn.Sequential(nn.Conv1d(3, 16, 1), nn.ReLU(), nn.AdaptiveMaxPool1d(1))
        self.stn_fc = nn.Linear(16, 9)
        nn.init.zeros_(self.stn_fc.weight)
        self.features = nn.Sequential()
        for inputs, outputs in ((3, 32), (32, 48), (48, 128)):
            self.features.append(layer.Conv1d(inputs, outputs, 1))
            self.features.append(layer.BatchNorm1d(outputs))
            self.features.append(neuron.LIFNode(tau=2.0, surrogate_function=surrogate.ATan()))
        self.fc1, self.bn1, self.lif1 = (
            layer.Linear(128, 96),
            layer.BatchNorm1d(96),
            neuron.LIFNode(),
        )
        self.dropout, self.fc2 = layer.Dropout(0.1), layer.Linear(96, classes)
        functional.set_step_mode(self, "m")

    def forward(self, x):
        trans = self.stn_fc(self.stn(x.transpose(2, 1)).flatten(1)).view(-1, 3, 3) + torch.eye(3)
        x = torch.bmm(x, trans).transpose(2, 1)
        x = self.features(x.unsqueeze(0).repeat(self.T, 1, 1, 1))
        x = torch.max(x, 3, keepdim=True)[0].view(self.T, -1, 128)
        x = self.fc2(self.dropout(self.lif1(self.bn1(self.fc1(x)))))
        return F.log_softmax(x.mean(0), dim=1), trans


class Residual(nn.Module):
    """[T, B, N, C] with plain Linear, transposed norms, spike shortcuts and a learnt leak."""

    class Unit(nn.Module):
        def __init__(self, inputs, outputs, node):
            super().__init__()
            self.fc, self.bn = nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs)
            self.sn = node(step_mode="m", detach_reset=True)

        def forward(self, x):
            T, B, N, _ = x.shape
            x = self.bn(self.fc(x.flatten(0, 1)).transpose(-1, -2)).transpose(-1, -2)
            return self.sn(x.reshape(T, B, N, -1).contiguous())

    def __init__(self, classes=40, T=2):
        super().__init__()
        self.T = T
        self.stem = self.Unit(3, 40, neuron.IFNode)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                self.Unit(40, 24, neuron.ParametricLIFNode), self.Unit(24, 40, neuron.IFNode)
            )
            for _ in range(2)
        )
        self.expand = self.Unit(40, 128, neuron.IFNode)
        self.head = nn.Sequential(nn.BatchNorm1d(128), nn.Linear(128, classes))

    def forward(self, x):
        x = self.stem(torch.stack([x] * self.T))
        for block in self.blocks:
            x = block(x) + x
        return self.head(self.expand(x).mean(2).mean(0))


class Attention(nn.Module):
    """Spiking self-attention with heads, and time folded into the batch around every layer."""

    def __init__(self, classes=40, T=2, dim=32, heads=2):
        super().__init__()
        self.T, self.heads = T, heads
        widths = {"embed": (3, dim), "qkv": (dim, 3 * dim), "proj": (dim, dim), "up": (dim, 128)}
        self.convs = nn.ModuleDict({k: nn.Conv1d(*io, 1) for k, io in widths.items()})
        self.norms = nn.ModuleDict({k: nn.BatchNorm1d(io[1]) for k, io in widths.items()})
        self.lifs = nn.ModuleDict(
            {k: neuron.LIFNode(2.0, decay_input=False, step_mode="m") for k in widths}
        )
        self.attn_lif = neuron.LIFNode(tau=2.0, v_threshold=0.5, step_mode="m")
        self.norm, self.head = nn.LayerNorm(128), nn.Linear(128, classes)

    def step(self, name, x):
        T, B, _, N = x.shape
        x = self.norms[name](self.convs[name](x.flatten(0, 1)))
        return self.lifs[name](x.reshape(T, B, -1, N))

    def forward(self, points):
        x = self.step("embed", points.permute(0, 2, 1).expand(self.T, -1, -1, -1))
        T, B, C, N = x.shape
        q, k, v = (
            each.reshape(T, B, self.heads, C // self.heads, N).transpose(-1, -2)
            for each in self.step("qkv", x).chunk(3, dim=2)
        )
        mixed = q @ (k.transpose(-2, -1) @ v) * (2 / N)
        x = x + self.step("proj", self.attn_lif(mixed.transpose(3, 4).reshape(T, B, C, N)))
        return self.head(self.norm(self.step("up", x).mean(3)).mean(0))


class Grouping(nn.Module):
    """Neighbourhoods from topk, Conv2d in containers, pooling layers and a membrane shortcut."""

    def __init__(self, classes=40, T=2, k=8):
        super().__init__()
        self.T, self.k = T, k

        def conv(kind, inputs, outputs):
            norm = nn.BatchNorm2d if kind is nn.Conv2d else nn.BatchNorm1d
            return layer.SeqToANNContainer(kind(inputs, outputs, 1, bias=False), norm(outputs))

        def node():
            return neuron.IFNode(surrogate_function=surrogate.ATan(), step_mode="m")

        self.local = nn.Sequential(conv(nn.Conv2d, 6, 24), node(), conv(nn.Conv2d, 24, 48), node())
        self.lift = conv(nn.Conv1d, 48, 64)
        self.branch = nn.Sequential(node(), conv(nn.Conv1d, 64, 64))
        self.top = nn.Sequential(node(), conv(nn.Conv1d, 64, 128), node())
        self.classifier = nn.Sequential(nn.BatchNorm1d(256), nn.Linear(256, classes))

    def forward(self, xyz):
        B, centres = len(xyz), xyz[:, ::4]
        distances = (centres.unsqueeze(2) - xyz.unsqueeze(1)).pow(2).sum(-1)
        index = distances.topk(self.k, dim=-1, largest=False)[1]
        near = xyz[torch.arange(B).view(B, 1, 1), index]
        x = torch.cat([(near - centres.unsqueeze(2)) * 4, near], -1).permute(0, 3, 1, 2)
        x = self.local(x.unsqueeze(0).repeat(self.T, 1, 1, 1, 1)).flatten(0, 1)
        x = self.lift(F.max_pool2d(x, (1, self.k)).squeeze(-1).unflatten(0, (self.T, B)))
        x = self.top(x + self.branch(x)).flatten(0, 1)
        x = torch.cat([F.adaptive_max_pool1d(x, 1), F.adaptive_avg_pool1d(x, 1)], 1)
        return self.classifier(x.view(self.T, B, -1).mean(0))


class Gated(nn.Module):
    """einops, with gates, a global feature joined back to each point, and a reset below zero."""

    def __init__(self, classes=40, T=3, dim=32):
        super().__init__()
        self.T = T
        widths = [(3, dim), (dim, dim), (dim, dim), (dim, dim), (2 * dim, 128)]
        self.maps = nn.ModuleList(nn.Linear(*io) for io in widths)
        self.norms = nn.ModuleList(nn.BatchNorm1d(outputs) for _, outputs in widths)
        self.nodes = nn.ModuleList(
            neuron.LIFNode(4.0, False, v_threshold=0.75, v_reset=-0.25, step_mode="m")
            for _ in widths
        )
        self.out = nn.Sequential(nn.BatchNorm1d(128), nn.Linear(128, classes))

    def spike(self, i, x):
        t, b, n, _ = x.shape
        x = self.norms[i](rearrange(self.maps[i](x), "t b n c -> (t b n) c"))
        return self.nodes[i](rearrange(x, "(t b n) c -> t b n c", t=t, b=b, n=n))

    def forward(self, points):
        functional.reset_net(self)
        x = self.spike(0, repeat(points, "b n c -> t b n c", t=self.T))
        both = self.spike(1, x) * self.spike(2, x)
        x = (1.0 - self.spike(3, both)) * x
        context = reduce(both, "t b n c -> t b 1 c", "max").expand_as(x)
        x = self.spike(4, torch.cat([x, context], dim=-1))
        return {"logits": self.out(reduce(x, "t b n c -> b c", "mean")), "loss": None}


NETWORKS = {each.__name__: each for each in (PointNet, Residual, Attention, Grouping, Gated)}
