import pytest
import torch
from torch import nn

from edgesel.graph.capture import eager_outputs
from edgesel.graph.masking import proven_channels
from edgesel.graph.rules import RULES
from tests.detector import detector
from tests.graph.checks import assert_exports, assert_prunes, captured, chain, frozen
from tests.graph.structures import FREEZING, PRUNABLE


@pytest.mark.parametrize("name", PRUNABLE)
def test_every_hidden_channel_can_go(name):
    assert frozen(assert_prunes(PRUNABLE[name]())) == {}


@pytest.mark.parametrize("reason", FREEZING)
def test_what_cannot_shrink_says_why_and_the_rest_still_shrinks(reason):
    assert frozen(assert_prunes(FREEZING[reason]())) == {"first": reason}


def test_a_detector_shrinks_everywhere_but_in_its_decoding():
    model = detector()
    model.example_inputs = (torch.randn(2, 3, 64, 64),)
    assert set(frozen(assert_prunes(model))) == {"head.boxes.0.1"}


def test_the_proof_freezes_just_the_group_that_a_wrong_rule_touches(monkeypatch):
    monkeypatch.setitem(RULES, "softmax", RULES["hardswish"])
    channels = proven_channels(captured(FREEZING["softmax works across channels"]()))
    assert frozen(channels) == {"first": "slicing it changed the outputs"}
    assert [group.name for group in channels.groups] == ["hidden"]


@pytest.mark.parametrize(
    "layers", [[nn.ReLU(), nn.MaxPool2d(2)], [nn.Conv2d(3, 8, 1)], []], ids=["no layer", "one layer", "empty"]
)
def test_a_model_with_nothing_to_prune_has_no_groups_and_still_exports(layers):
    model = chain(*layers)
    channels = proven_channels(captured(model))
    assert channels.groups == []
    assert_exports(channels.network, lambda inputs: eager_outputs(model, inputs))
