"""Small modules of every kind that the bounds know."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations


class Written(nn.Module):
    """A module from a function of its layers and its input."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def with_statistics(norm):
    for tensor, ends in zip(norm.state_dict().values(), [(-2, 2), (-1, 1), (-1, 1), (0.5, 2)], strict=False):
        tensor.uniform_(*ends)
    return norm


def prelu(channels):
    layer = nn.PReLU(channels)
    layer.weight.data.uniform_(-1.5, 1.5)
    return layer


def in_place(x):
    x = x.clone()
    x[:, :1] *= -2
    x[:, 1:, 0] = 0.3
    x[:, -1].relu_()
    return x


def conv(*args, **kwargs):
    return nn.Conv2d(2, 2, *args, **kwargs)


def resized(*layers):
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(4))


#: Each maps images of (2, 4, 4) to the same.
BLOCKS = {
    "relu": lambda: nn.ReLU(),
    "leaky": lambda: nn.LeakyReLU(0.1, inplace=False),
    "prelu": lambda: prelu(2),
    "abs": lambda: Written(torch.abs),
    "relu6": lambda: Written(lambda x: F.relu6(8 * x) / 8),
    "clamp": lambda: Written(lambda x: x.clamp(-0.2, 0.6)),
    "hardswish": lambda: Written(lambda x: F.hardswish(4 * x) / 4),
    "sigmoid": lambda: Written(lambda x: (5 * x).sigmoid()),
    "tanh": lambda: Written(lambda x: (3 * x).tanh()),
    "erf": lambda: Written(torch.erf),
    "gelu": lambda: Written(lambda x: F.gelu(4 * x - 1)),
    "tanh gelu": lambda: Written(lambda x: F.gelu(4 * x - 1, approximate="tanh")),
    "silu": lambda: Written(lambda x: F.silu(1 - 4 * x)),
    "elu": lambda: nn.ELU(),
    "square": lambda: Written(lambda x: (x - 0.5) ** 2),
    "gate": lambda: Written(lambda x, layer: x * layer(x).sigmoid(), conv(1)),
    "extremes": lambda: Written(lambda x, layer: x.maximum(layer(x)) - x.minimum(x.flip(3)), conv(1)),
    "convolution": lambda: conv(3, padding=1),
    "strided": lambda: resized(conv(2, 2, 2, dilation=2, groups=2, bias=False)),
    "unevenly strided": lambda: resized(conv((3, 2), (2, 3), (1, 1))),
    "reflected": lambda: conv(3, padding=1, padding_mode="reflect"),
    "transposed": lambda: resized(nn.ConvTranspose2d(2, 2, 3, 2, 1, output_padding=1)),
    "1d": lambda: nn.Sequential(nn.Flatten(2), nn.Conv1d(2, 2, 3, padding="same"), nn.Unflatten(2, (4, 4))),
    "residual": lambda: Written(lambda x, a, b: x + b(a(x).relu()), conv(3, padding=1), conv(1)),
    "concatenation": lambda: Written(
        lambda x, a, b: b(torch.cat([a(x).relu(), x], 1)), conv(1), nn.Conv2d(4, 2, 1)
    ),
    "batch norm": lambda: with_statistics(nn.BatchNorm2d(2)),
    "max pool": lambda: nn.Sequential(nn.MaxPool2d(2), nn.Upsample(scale_factor=2)),
    "padded max pool": lambda: resized(nn.MaxPool2d(3, 2, 1, ceil_mode=True)),
    "adaptive max pool": lambda: resized(nn.AdaptiveMaxPool2d(3)),
    "average pool": lambda: resized(nn.AvgPool2d(3, 2, 1, count_include_pad=False)),
    "padded": lambda: resized(nn.ConstantPad2d((1, 0, 0, 2), 0.4), nn.AvgPool2d(2, 2, 1)),
    "reductions": lambda: Written(lambda x: x - x.mean((2, 3), keepdim=True) + x.amax(1, keepdim=True)),
    "last axis": lambda: parametrizations.weight_norm(nn.Linear(4, 4)),
    "from the left": lambda: Written(lambda x, layer: layer.weight @ x, nn.Linear(4, 4)),
    "einsum": lambda: Written(
        lambda x, layer: torch.einsum("nchw,dc->ndhw", x, layer.weight), nn.Linear(2, 2)
    ),
    "in place": lambda: Written(in_place),
    "accumulated": lambda: Written(
        lambda x, layer: layer.bias[:, None, None].expand_as(x).clone().add_(x), conv(1)
    ),
    "masked": lambda: Written(
        lambda x: x.where(torch.eye(4, device=x.device) > 0, torch.tensor(3, device=x.device))
    ),
    "plain average pool": lambda: nn.Sequential(nn.AvgPool2d(2), nn.Upsample(scale_factor=2)),
    "dropout": lambda: nn.Dropout(),
}
SHAPE = (2, 4, 4)


def network_of(names, seed, outputs=3):
    torch.manual_seed(seed)
    blocks = (BLOCKS[name]() for name in names)
    return nn.Sequential(conv(3, padding=1), *blocks, nn.Flatten(), nn.Linear(32, outputs)).eval()


def random_network(seed):
    return network_of(np.random.default_rng(seed).choice(list(BLOCKS), 4), seed)


def relu_network(widths, seed, gain=2.0):
    """Dense layers whose outputs have a mean of 0 on the unit cube, so that every class occurs."""
    torch.manual_seed(seed)
    layers, x = [], torch.rand(200, widths[0])
    for width in widths[1:]:
        layer = nn.Linear(x.shape[1], width).requires_grad_(False)
        layer.weight *= gain
        layer.bias -= layer(x).mean(dim=0)
        layers += [layer, nn.ReLU()]
        x = layer(x).relu()
    return nn.Sequential(*layers[:-1])
