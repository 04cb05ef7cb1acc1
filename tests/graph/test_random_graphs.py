"""Random graphs of the supported operators."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.graph.checks import Model, assert_prunes, conv

STEPS = 9


def random_step(draw: random.Random, y: torch.Tensor, other: torch.Tensor):
    """A module or None, and `step(module, y, other)`. Every map is 4 by 4."""
    width, wide = y.shape[1], other.shape[1]
    groups = draw.choice([n for n in (1, 2, 4, width // 2, width) if n and width % n == 0])
    outputs, cut = draw.choice([8, 12, 16]), draw.randrange(width)
    multiple = groups * draw.choice([1, 2, 3] if groups > 4 else [3, 4, 6])
    norms = [nn.BatchNorm2d(width), nn.InstanceNorm2d(width, affine=True), nn.GroupNorm(groups, width)]

    def plain(module):
        return module, lambda m, y, _: m(y)

    def last_axis(module):
        return module, lambda m, y, _: m(y.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)

    options = [
        plain(conv(width, outputs, 3)),
        plain(conv(width, multiple, 3, groups=groups)),
        plain(nn.Sequential(nn.ConvTranspose2d(width, multiple, 2, 2, groups=groups), nn.MaxPool2d(2))),
        plain(nn.Sequential(conv(width, 4 * outputs), nn.PixelShuffle(2), nn.AvgPool2d(2))),
        plain(nn.Sequential(nn.Upsample(scale_factor=2), conv(width, outputs, stride=2))),
        plain(nn.ChannelShuffle(groups)),
        plain(draw.choice(norms)),
        plain(draw.choice([nn.PReLU(width), nn.SiLU(), nn.Sigmoid(), nn.Hardswish()])),
        last_axis(nn.Sequential(nn.LayerNorm(width), nn.Linear(width, outputs))),
        (conv(wide, width), lambda m, y, other: y + m(other)),
        (conv(width, width), lambda m, y, _: m(m(y).tanh())),
        (conv(wide, draw.choice([1, width])), lambda m, y, other: y * m(other.mean((2, 3), True)).sigmoid()),
        (None, lambda _, y, other: torch.cat([y, other], 1)),
        (None, lambda _, y, other: torch.cat([y[:, cut:], other, y[:, : cut + 1]], 1)),
        (None, lambda _, y, other: y[:, : min(width, wide)] + other[:, -min(width, wide) :]),
        (None, lambda _, y, other: y[:, cut % 2 :: 2] if width > 7 else y.relu()),
        (conv(wide, width + 4), lambda m, y, other: F.pad(y, (0, 0, 0, 0, 1, 3)) + m(other)),
        (None, lambda _, y, other: y.reshape(-1, groups, width // groups, 16).tanh().view(-1, width, 4, 4)),
    ]
    return draw.choice(options)


@torch.no_grad()
def random_model(seed: int) -> Model:
    draw, first = random.Random(seed), conv(3, 16, 3)
    maps, steps = [first(torch.zeros(2, 3, 4, 4))], []
    for _ in range(STEPS):
        other = draw.randrange(len(maps))
        module, step = random_step(draw, maps[-1], maps[other])
        steps.append((module, step, other))
        maps.append(step(module, maps[-1], maps[other]))

    def forward(m, x):
        maps = [m.first(x)]
        for index, (_, step, other) in enumerate(steps):
            maps.append(step(m.parts[index], maps[-1], maps[other]))
        return m.last(torch.cat(maps, 1).flatten(1))  # so that no step goes unseen

    parts = nn.ModuleList(module for module, _, _ in steps)
    return Model(
        forward, (3, 4, 4), first=first, parts=parts, last=nn.Linear(torch.cat(maps, 1)[0].numel(), 7)
    )


@pytest.mark.parametrize("seed", range(20))
def test_sliced_equals_masked_equals_onnx(seed):
    assert_prunes(random_model(seed))
