import pytest
import torch
from torch import nn

from edgesel.core.errors import InputError
from edgesel.graph.network import mismatch
from tests.graph.checks import between, captured, chain, conv


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda m, y: y if y.sum() > 0 else -y, "must not branch on tensor values"),
        (lambda m, y: y + torch.randn_like(y), "must not .* draw random numbers"),
        (lambda m, y: y.view(2, 16, 8, 8), "fails on one input of 3x8x8"),
        (lambda m, y: y * (torch.ones(1) * y.shape[0]), "depend on the batch size"),
    ],
    ids=["branch", "noise", "fixed batch", "scaled by the batch"],
)
def test_a_model_that_is_no_fixed_graph_is_refused(step, message):
    with pytest.raises(InputError, match=message):
        captured(between(step))


def test_the_users_model_is_left_alone():
    model = chain(conv(3, 4), nn.BatchNorm2d(4), conv(4, 2))
    before = {name: value.clone() for name, value in model.state_dict().items()}
    for weight in captured(model).parameters():
        weight.detach().zero_()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_mismatch_sees_every_kind_of_difference():
    row = torch.tensor([2.0, 0.0, torch.nan])
    assert mismatch([row, row[:0]], [row, row[:0]]) == 0
    assert mismatch([row], [row + 1]) == 0.5
    assert mismatch([row], [row.nan_to_num()]) == mismatch([row], [row[:2]]) == float("inf")
