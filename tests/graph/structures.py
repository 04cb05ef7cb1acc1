"""One small network for each structure. In those of `PRUNABLE`, every hidden channel can go."""

from collections import namedtuple
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.parametrizations import spectral_norm, weight_norm

from tests.graph.checks import Model, between, chain, conv

Pair = namedtuple("Pair", "labels features")


def layer(module: nn.Module, width: int = 16, after: int | None = None) -> Model:
    return between(lambda m, y: m.inner(y), width, after, inner=module)


def on_tokens(step, **parts) -> Model:
    def steps(m, x):
        return m.last(step(m, m.first(x).flatten(2).transpose(1, 2)).mean(1))

    return Model(steps, first=conv(3, 16, 3, stride=2), last=nn.Linear(16, 5), **parts)


def returning(arrange) -> Model:
    def steps(m, x):
        y = m.first(x).relu()
        return arrange(x, m.labels(y.mean((2, 3))), m.features(y))

    return Model(steps, first=conv(3, 16), labels=nn.Linear(16, 5), features=conv(16, 4))


def shuffled_by_hand(m, y):
    return y.view(y.size(0), 4, 4, 8, 8).transpose(1, 2).contiguous().view(y.size(0), -1, 8, 8)


def split_unevenly(m, y):
    few, many = y.split([4, 12], 1)
    return torch.cat([many, m.inner(few)], 1)


def added_to_a_slice(m, y):
    y[:, 4:12] += m.inner(y)
    return y


def written_through_a_view(m, y):
    y.flatten(2).relu_()
    y[:, :8].mul_(3)
    return y


def cbam(m, y):
    y = y * (m.mlp(F.adaptive_avg_pool2d(y, 1)) + m.mlp(F.adaptive_max_pool2d(y, 1))).sigmoid()
    summary = torch.cat([y.mean(1, keepdim=True), y.max(1, keepdim=True)[0]], 1)
    return y * m.where(summary).sigmoid().expand_as(y)


def layer_norm_by_hand(m, y):
    y = (y - y.mean(1, keepdim=True)) / (y.var(1, unbiased=False, keepdim=True) + 1e-6).sqrt()
    return m.scale[:, None, None] * y


def attention_by_hand(m, y):
    y = torch.cat([m.token.expand(y.shape[0], -1, -1), y], 1) + m.places
    q, k, v = m.qkv(y).reshape(y.shape[0], 17, 3, 2, 8).permute(2, 0, 3, 1, 4).unbind(0)
    mixed = (q @ k.transpose(-2, -1) * 8**-0.5).softmax(-1) @ v
    return y + m.mix(mixed.transpose(1, 2).flatten(2))


def decoded_in_place(m, x):
    y = m.last(m.first(x).relu()).view(-1, 2, 6, 8, 8).permute(0, 1, 3, 4, 2).sigmoid()
    y[..., :2] = (y[..., :2] * 2 + torch.arange(8.0)[:, None]) * 4
    y[..., 2:4] = y[..., 2:4] ** 2
    return y.reshape(x.shape[0], -1, 6)


def tied_weights() -> Model:
    model = between(lambda m, y: m.b(m.a(y).relu()), a=conv(16, 16), b=conv(16, 16, bias=False))
    model.b.weight = model.a.weight
    return model


def vector(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape))


def bottleneck() -> nn.Module:
    return nn.Sequential(conv(16, 6), nn.ReLU(), conv(6, 16))


def focus(m, x):
    corners = [x[..., row::2, column::2] for row in (0, 1) for column in (0, 1)]
    return m.last(m.first(torch.cat(corners, 1)).relu())


PRUNABLE = {
    "concat with itself": lambda: between(lambda m, y: torch.cat([y, y.relu()], 1), after=32),
    "concat on the height": lambda: between(lambda m, y: torch.cat([y, m.b(y)], 2), b=conv(16, 16)),
    "stack and sum": lambda: between(lambda m, y: torch.stack([y, m.b(y)], 1).sum(1), b=conv(16, 16)),
    "uneven split": lambda: between(split_unevenly, after=18, inner=conv(4, 6)),
    "chunks multiplied": lambda: between(lambda m, y: torch.mul(*y.chunk(2, 1)), after=8),
    "glu": lambda: layer(nn.GLU(1), after=8),
    "channel slices": lambda: between(lambda m, y: y[:, :6] + y[:, -6:], after=6),
    "one channel as a gate": lambda: between(lambda m, y: y * y[:, 12:13].sigmoid()),
    "every other channel": lambda: between(lambda m, y: y[:, ::2] * y[:, 1::2], after=8),
    "channel padding": lambda: between(
        lambda m, y: F.pad(y, (0, 0, 0, 0, 3, 5)) + m.b(y), after=24, b=conv(16, 24)
    ),
    "channel shuffle": lambda: layer(nn.ChannelShuffle(2)),
    "channel shuffle by hand": lambda: between(shuffled_by_hand),
    "patches": lambda: between(lambda m, y: y.reshape(-1, 2, 4, 2).transpose(1, 2).reshape(-1, 16, 4, 16)),
    "pixel shuffle": lambda: layer(nn.PixelShuffle(2), after=4),
    "pixel unshuffle": lambda: layer(nn.PixelUnshuffle(2), after=64),
    "few groups": lambda: layer(conv(16, 24, 3, groups=2), after=24),
    "many groups": lambda: layer(conv(16, 24, 3, groups=8), after=24),
    "depthwise with a multiplier": lambda: layer(conv(16, 32, 3, groups=16), after=32),
    "groups after a concat": lambda: between(
        lambda m, y: m.c(torch.cat([y, m.b(y)], 1)), 8, 32, b=conv(8, 24), c=conv(32, 32, groups=4)
    ),
    "transposed": lambda: layer(
        nn.Sequential(nn.ConvTranspose2d(16, 12, 3, 2, 1, 1, groups=2), nn.BatchNorm2d(12)), after=12
    ),
    "transposed depthwise": lambda: layer(nn.ConvTranspose2d(16, 16, 2, 2, groups=16, bias=False)),
    "1-D": lambda: chain(
        *(nn.Conv1d(3, 12, 4, padding="same"), nn.BatchNorm1d(12), nn.MaxPool1d(2)),
        *(nn.ConvTranspose1d(12, 9, 2, 2), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(9, 4)),
        shape=(3, 20),
    ),
    "3-D": lambda: chain(
        *(nn.Conv3d(2, 9, 3, padding=1), nn.BatchNorm3d(9), nn.AvgPool3d(2), nn.ConvTranspose3d(9, 6, 2)),
        *(nn.Upsample(scale_factor=2, mode="trilinear"), nn.Conv3d(6, 3, 1)),
        shape=(2, 4, 6, 6),
    ),
    "same padding": lambda: layer(conv(16, 16, 4, padding="same", dilation=(1, 2))),
    "reflect padding": lambda: layer(conv(16, 16, 3, padding_mode="reflect")),
    "pools that overhang": lambda: layer(
        nn.Sequential(nn.MaxPool2d(3, 2, ceil_mode=True), nn.AvgPool2d(3, 2, ceil_mode=True))
    ),
    "uneven adaptive pool": lambda: layer(nn.AdaptiveAvgPool2d((3, 5))),
    "upsampling": lambda: layer(
        nn.Sequential(nn.Upsample(scale_factor=2), nn.Upsample((21, 19), mode="bilinear"))
    ),
    "squeeze and excite": lambda: between(
        lambda m, y: y * m.gate(y.mean((2, 3))).sigmoid().view(-1, 16, 1, 1),
        gate=nn.Sequential(nn.Linear(16, 6), nn.ReLU(), nn.Linear(6, 16)),
    ),
    "one-channel gate": lambda: between(lambda m, y: y * m.gate(y).sigmoid(), gate=conv(16, 1)),
    "CBAM": lambda: between(cbam, mlp=bottleneck(), where=conv(2, 1, 7)),
    "literal size": lambda: Model(
        lambda m, x: m.last(m.first(x).view(-1, 384)), first=conv(3, 6), last=nn.Linear(384, 5)
    ),
    "view by the batch size": lambda: Model(
        lambda m, x: m.last(m.first(x).permute(0, 2, 3, 1).contiguous().view(x.size(0), -1)),
        first=conv(3, 6),
        last=nn.Sequential(nn.Linear(384, 9), nn.BatchNorm1d(9), nn.Dropout(inplace=True), nn.Linear(9, 2)),
    ),
    "layer norm and layer scale": lambda: between(
        lambda m, y: y + (m.scale * m.mlp(y.permute(0, 2, 3, 1))).permute(0, 3, 1, 2),
        mlp=nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 24), nn.GELU(), nn.Linear(24, 16)),
        scale=vector(16),
    ),
    "layer norm over a map": lambda: layer(nn.LayerNorm((16, 8, 8))),
    "layer norm by hand": lambda: between(layer_norm_by_hand, scale=vector(16)),
    "unit length": lambda: between(lambda m, y: F.normalize(y)),
    "few norm groups": lambda: layer(nn.GroupNorm(2, 16)),
    "many norm groups": lambda: layer(nn.GroupNorm(8, 16)),
    "instance norm": lambda: layer(nn.InstanceNorm2d(16, affine=True)),
    "batch norm after an activation": lambda: layer(nn.Sequential(nn.ELU(), nn.BatchNorm2d(16))),
    "activations": lambda: layer(
        nn.Sequential(nn.PReLU(16), nn.PReLU(), nn.Mish(), nn.Hardswish(), nn.Softplus(), nn.ReLU6())
    ),
    "a layer used twice": lambda: between(lambda m, y: m.b(m.b(y).relu()), b=conv(16, 16, bias=False)),
    "tied weights": tied_weights,
    "a decoder tied to its encoder": lambda: Model(
        lambda m, x: F.conv_transpose2d(m.first(x).relu(), m.first.weight), first=conv(3, 12, 3)
    ),
    "weight norm": lambda: layer(nn.Sequential(weight_norm(conv(16, 9)), spectral_norm(conv(9, 16)))),
    "a converted constant": lambda: between(lambda m, y: y * torch.arange(16).to(y.dtype).view(16, 1, 1)),
    "in place on a slice": lambda: between(added_to_a_slice, inner=conv(16, 8)),
    "in place on a view": lambda: between(written_through_a_view),
    "in place on the input": lambda: Model(
        lambda m, x: m.last(m.first(x.sub_(1)).relu_()) + x, first=conv(3, 9), last=conv(9, 3)
    ),
    "boxes decoded in place": lambda: Model(decoded_in_place, first=conv(3, 9), last=conv(9, 12)),
    "focus": lambda: Model(focus, first=conv(12, 9), last=conv(9, 4)),
    "attention by hand": lambda: on_tokens(
        attention_by_hand,
        token=vector(1, 1, 16),
        places=vector(1, 17, 16),
        qkv=nn.Linear(16, 48),
        mix=nn.Linear(16, 16),
    ),
    "multi-head attention": lambda: on_tokens(
        lambda m, y: m.attend(y, y, y)[0], attend=nn.MultiheadAttention(16, 2, batch_first=True)
    ),
    "transformer layer": lambda: on_tokens(
        lambda m, y: m.encode(y), encode=nn.TransformerEncoderLayer(16, 2, 24, batch_first=True)
    ),
    "two images": lambda: Model(
        lambda m, a, b: m.last((m.first(a) - m.first(b.flip(3))).abs()),
        *[(3, 8, 8)] * 2,
        first=conv(3, 9),
        last=conv(9, 4),
    ),
    "two images in one batch": lambda: between(
        lambda m, y: torch.mul(*m.both(torch.cat([y, -y])).chunk(2)), both=conv(16, 16)
    ),
    "constant channels": lambda: between(
        lambda m, y: torch.cat([y, y.new_ones(y.shape[0], 2, 8, 8)], 1), after=18
    ),
    "integer and unused inputs": lambda: Model(
        lambda m, x, unused, label: m.last(m.first(x / 255) + m.table(label)[..., None, None]),
        torch.randint(256, (2, 3, 8, 8), dtype=torch.uint8),
        (4,),
        torch.tensor([0, 2]),
        first=conv(3, 9),
        table=nn.Embedding(3, 9),
        last=conv(9, 4),
    ),
}

OUTPUTS = {
    "tuple": (lambda x, a, b: (a, b), ["output_0", "output_1"]),
    "list with None": (lambda x, a, b: [a, None, (b,)], ["output_0", "output_1"]),
    "dict": (lambda x, a, b: {"z": a, "a": b}, ["z", "a"]),
    "named tuple": (lambda x, a, b: Pair(a, b), ["labels", "features"]),
    "twice, and the input": (lambda x, a, b: (a, a, x), ["output_0", "output_1", "output_2"]),
    "a key that names the input": (lambda x, a, b: {"input": a, "t1": b}, ["input_out", "t1"]),
    "batch on another axis": (lambda x, a, b: torch.stack([a, -a]), ["output"]),
}
PRUNABLE |= {f"returns {name}": partial(returning, arrange) for name, (arrange, _) in OUTPUTS.items()}


def eca(m, y):
    return y * m.across(y.mean((2, 3)).unsqueeze(1)).sigmoid().view(-1, 16, 1, 1)


def then_prunable(step, **parts) -> Model:
    return between(lambda m, y: m.hidden(step(m, y)).relu(), hidden=conv(16, 16), **parts)


# The reason why each freezes the channels of `first`.
FREEZING = {
    "conv1d works along another axis": lambda: then_prunable(eca, across=nn.Conv1d(1, 1, 3, padding=1)),
    "softmax works across channels": lambda: then_prunable(lambda m, y: y.softmax(1)),
    "flip works across channels": lambda: then_prunable(lambda m, y: y.flip(1)),
    "tril has no pruning rule": lambda: then_prunable(lambda m, y: y.tril()),
    "topk has no pruning rule": lambda: then_prunable(lambda m, y: y.topk(4, 3).values),
    "reshape folds channels into the batch": lambda: then_prunable(
        lambda m, y: m.each(y.reshape(-1, 1, 8, 8)).view(-1, 16, 8, 8), each=conv(1, 1, 3)
    ),
}
