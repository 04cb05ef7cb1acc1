import pytest
import torch
from torch import nn

from edgesel.core.errors import InputError
from edgesel.core.preprocessing import ModelCard
from edgesel.graph.capture import capture
from edgesel.graph.channels import Channels
from edgesel.graph.merging import merged
from edgesel.graph.network import mismatch
from edgesel.graph.plan import Plan
from edgesel.graph.surgery import prune
from tests.graph.checks import CLOSE, Model, assert_exports, captured, conv


def residual_model() -> Model:
    def steps(m, x):
        y = m.first(x).relu()
        y = (y + m.same(y)).relu()
        return m.last((m.wider(y) + m.projection(y)).relu())

    same, wider = (nn.Sequential(conv(8, 6, 3), nn.ReLU(), conv(6, width, 3)) for width in (8, 12))
    return Model(steps, first=conv(3, 8), same=same, wider=wider, projection=conv(8, 12), last=conv(12, 4))


@pytest.fixture(scope="module")
def channels():
    return Channels(captured(residual_model()))


@pytest.mark.parametrize("dropped", [["same"], ["wider"], ["same", "wider"]], ids="+".join)
@torch.no_grad()
def test_dropping_a_branch_equals_zeroing_its_last_layer(channels, dropped):
    model, kept = residual_model(), {layer: list(range(9)) for layer in ("wider.2", "projection")}
    model.last.weight[:, 9:] = 0
    for name in dropped:
        for weight in getattr(model, name)[2].parameters():
            weight.zero_()
    network = prune(channels, Plan(kept=kept, dropped=[f"{name}.2" for name in dropped]))
    assert not any(name.startswith(tuple(dropped)) for name in network.weights)
    assert_exports(network, lambda inputs: [model(*inputs)])


def test_only_the_longer_side_of_an_addition_is_a_branch(channels):
    assert [branch.name for branch in channels.branches] == ["same.2", "wider.2"]


def test_a_pruned_network_can_be_cut_further(channels):
    first, second = Plan(kept={"same.0": [0, 2, 3, 5]}), Plan(kept={"same.0": [2, 5]})
    twice = prune(channels, second, prune(channels, first).weights, first)
    inputs = twice.noise()
    assert mismatch(prune(channels, second).run(inputs), twice.run(inputs)) < CLOSE
    assert twice.weights["same.0.weight"].shape[0] == 2


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (Plan(kept={"last": [0]}), "part of the model's output"),
        (Plan(kept={"same.0": []}), "no channel would be left"),
        (Plan(kept={"first": [0, 1]}), "another that is tied to it"),
        (Plan(kept={"same.0": [0, 6]}), "does not have"),
        (Plan(kept={"other": [0]}), "does not have"),
        (Plan(dropped=["projection"]), "ends no residual branch"),
    ],
)
def test_a_plan_that_does_not_fit_is_refused(channels, plan, message):
    with pytest.raises(InputError, match=message):
        prune(channels, plan)


@pytest.mark.parametrize(
    ("middle", "between", "left"), [(8, nn.Identity, 1), (2, nn.Identity, 2), (8, nn.ReLU, 2)]
)
def test_linear_neighbours_merge_where_that_adds_no_weights(middle, between, left):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, middle, 3, 2, 1), between(), nn.Conv2d(middle, 8, 1), nn.Conv2d(8, 8, 1)
    )
    images = torch.randn(2, 3, 9, 9)
    network = capture(model.eval(), (images,), ModelCard())
    shorter = merged(network)
    assert len(shorter.graph.layers) == left and shorter.size < network.size
    assert mismatch([model(images)], [shorter(images)]) < 1e-5
