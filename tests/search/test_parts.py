"""The pieces of a search, each against an answer worked out another way."""

from itertools import islice

import numpy as np
import pytest
import torch
from torch import nn

from edgesel.api.opening import ModelOptions
from edgesel.api.preparation import prepare_model
from edgesel.latency.model import genes
from edgesel.latency.probes import random_shapes
from edgesel.measures.classes import Accuracy
from edgesel.ranking.costs import GroupCosts, Reader
from edgesel.ranking.saliency import saliency_order
from edgesel.recovery.distillation import RECIPES, distil
from edgesel.training.depthwise import FastDepthwise
from tests.search.pretend_device import fitted, pretend_ms


@pytest.mark.parametrize("step", [4, 8, 16])
def test_the_latency_model_finds_a_devices_steps_and_predicts_unseen_shapes(job, step):
    latency = fitted(job.space, step)
    assert latency.step("fp32") == step
    for shape in islice(random_shapes(job.space, job.space.sizes(), "fp32", step, 1), 10):
        assert latency.predict(shape) == pytest.approx(pretend_ms(job.space, shape, step), rel=0.05)
        assert (
            job.space.workload(None).parameters(*genes(job.space, [shape]))[0] == job.space.any_of(shape).size
        )


def test_a_size_written_into_the_model_is_kept():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Flatten(), nn.Linear(8 * 30 * 30, 3))
    assert prepare_model(model, ModelOptions(size=32)).space.sizes() == [None]


def test_loss_curves_equal_least_squares_and_saliency_removes_a_copy_first():
    random = torch.Generator().manual_seed(0)
    inputs, weight = (
        torch.randn(4000, 6, generator=random).double(),
        torch.randn(3, 6, generator=random).double(),
    )
    inputs[:, 4] = inputs[:, 1] + 0.01 * inputs[:, 4]
    group = GroupCosts(np.arange(6), [Reader(weight, (inputs.T @ inputs / 4000).inverse(), 1)], np.zeros(6))
    order = saliency_order(group)
    assert order[0] in (1, 4)
    for removed in range(1, 6):
        kept, wanted = inputs[:, order[removed:]], inputs @ weight.T
        residual = wanted - kept @ torch.linalg.lstsq(kept, wanted).solution
        assert group.curve(order)[removed] == pytest.approx(float(residual.square().sum() / 4000), rel=1e-6)


@pytest.mark.parametrize("recipe", [RECIPES[1], RECIPES[3]])
def test_repair_and_then_distillation_each_bring_a_cut_closer(job, sensitivity, recipe):
    groups = len(job.channels.groups)
    plan = job.channels.plan(sensitivity.keeping([8] * groups, ["magnitude"] * groups))
    repaired = sensitivity.parent.refitted(sensitivity.space, plan)
    recovered = distil(repaired, sensitivity.teacher, recipe, lambda seen: seen / 2000)
    losses = [
        sensitivity.teacher.loss_of(network, 256) for network in (job.space.build(plan), repaired, recovered)
    ]
    assert losses[0] > losses[1] > losses[2]
    assert recovered.graph == repaired.graph


@pytest.mark.parametrize(
    ("kernel", "stride", "side"), [(3, 1, 8), (3, 2, 8), (3, 2, 7), (5, 2, 9), (7, 1, 5)]
)
@pytest.mark.parametrize("frozen", [False, True])
def test_the_fast_depthwise_gradients_are_pytorchs(kernel, stride, side, frozen):
    layer, x = (
        nn.Conv2d(6, 6, kernel, stride, kernel // 2, groups=6),
        torch.randn(2, 6, side, side, requires_grad=True),
    )
    trained = [x, layer.bias, layer.weight.requires_grad_(not frozen)][: 3 - frozen]
    with FastDepthwise():
        fast = layer(x)
    assert "Depthwise" in type(fast.grad_fn).__name__
    for ours, theirs in zip(
        *(torch.autograd.grad(y.square().sum(), trained) for y in (fast, layer(x))),
        strict=True,
    ):
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def test_the_paired_error_matches_its_closed_form():
    labels, logits = np.zeros(2000, int), np.tile([1.0, 0.0], (2000, 1))
    worse = logits.copy()
    worse[:40] = [0, 1]
    drop = Accuracy(threshold=0).drop(
        *(Accuracy(threshold=0).rows(scores, labels) for scores in (logits, worse))
    )
    assert drop.measured == pytest.approx(2)
    assert drop.error == pytest.approx(100 * (0.02 * 0.98 / 2000) ** 0.5, rel=0.15)
    assert drop.cautious > drop.measured
