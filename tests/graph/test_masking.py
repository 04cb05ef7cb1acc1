"""The masked model is the other tests' reference, so here it is compared with plain PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from edgesel.graph.channels import Channels
from edgesel.graph.masking import masking
from edgesel.graph.network import mismatch
from edgesel.graph.plan import Plan
from edgesel.graph.surgery import prune
from tests.graph.checks import CLOSE, Model, between, captured, conv

KEPT = [0, 2, 3, 5, 8, 10, 11, 13]  # the same places in each half of 16
GONE = sorted(set(range(16)) - set(KEPT))


def masked_and_sliced(model, kept):
    channels, plan = Channels(captured(model)), Plan(kept=kept)
    masked = channels.network.run(model.example_inputs, masking(channels, channels.mask(plan)))
    return *masked, *prune(channels, plan).run(model.example_inputs)


def gated_residual() -> Model:
    """Sigmoids and biases keep removed channels away from zero."""

    def steps(m, x):
        y = m.first(x).sigmoid()
        y = y + m.inner(y)
        return m.last(torch.cat([y, m.depthwise(y)], 1).flatten(1))

    parts = {"first": conv(3, 16), "inner": conv(16, 16, 3), "depthwise": conv(16, 16, 3, groups=16)}
    return Model(steps, **parts, last=nn.Linear(32 * 64, 5))


@torch.no_grad()
def test_masking_equals_zeroing_the_weights_that_read_a_channel():
    model = gated_residual()
    results = masked_and_sliced(model, dict.fromkeys(["first", "inner", "depthwise"], KEPT))
    before = model(*model.example_inputs)
    model.inner.weight[:, GONE] = 0
    model.last.weight.view(5, 2, 16, 64)[:, :, GONE] = 0
    zeroed = model(*model.example_inputs)
    assert mismatch([zeroed] * 2, results) < CLOSE < 0.1 < mismatch([zeroed], [before])


@torch.no_grad()
def test_removing_dead_channels_gives_the_original_outputs():
    def shuffled(m, y):
        left, right = y.relu().chunk(2, 1)
        return F.pixel_unshuffle(F.channel_shuffle(torch.cat([right, left], 1), 2), 2)

    model = between(shuffled, after=64)
    model.first.weight[GONE], model.first.bias[GONE] = 0, -1
    original = [model(*model.example_inputs)] * 2
    assert mismatch(original, masked_and_sliced(model, {"first": KEPT})) < CLOSE
    assert mismatch(original, masked_and_sliced(model, {"first": GONE})) > 0.1


@pytest.mark.parametrize(
    "step",
    [
        lambda y: F.group_norm(y, 2),
        lambda y: F.layer_norm(y, y.shape[1:]),
        lambda y: y - y.mean(1, keepdim=True),
    ],
    ids=["group norm", "layer norm", "mean"],
)
@torch.no_grad()
def test_statistics_are_taken_over_the_channels_that_stay(step):
    model = between(lambda m, y: step(y))
    y = step(model.first(*model.example_inputs)[:, KEPT])
    expected = F.conv2d(y, model.last.weight[:, KEPT], model.last.bias)
    assert mismatch([expected] * 2, masked_and_sliced(model, {"first": KEPT})) < CLOSE
