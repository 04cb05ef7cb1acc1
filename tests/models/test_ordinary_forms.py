"""Ways in which people write a forward pass, return its results and save its weights."""

from collections import OrderedDict
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import prune

import edgesel
from edgesel.api.opening import ModelOptions
from edgesel.api.preparation import prepare_job
from edgesel.core.errors import InputError
from edgesel.graph.network import mismatch
from edgesel.graph.plan import Plan
from edgesel.models.sources import load_model
from tests.graph.checks import Model, assert_prunes, captured, conv
from tests.shapes import SIDE


def ending(step, width, **parts):
    parts |= {"first": conv(3, 12, 3), "head": nn.Linear(width, 4)}
    return Model(lambda m, x: m.head(step(m, m.first(x).relu())), **parts)


def recurrent(m, y):
    state = None
    for row in y.mean(3).unbind(2)[:3]:
        state = m.cell(row, state)
    return state[0] if isinstance(state, tuple) else state


FORWARDS = {
    "len of the batch": lambda: ending(lambda m, y: y.reshape(len(y), 12, -1).amax(2), 12),
    "a batch of one": lambda: ending(lambda m, y: y.reshape(1, 12 * 64), 12 * 64),
    "a gate for one image": lambda: ending(
        lambda m, y: (y * m.gate(y.mean((2, 3))).view(1, -1, 1, 1).sigmoid()).flatten(1),
        768,
        gate=nn.Linear(12, 12),
    ),
    "uneven max pool": lambda: ending(lambda m, y: F.adaptive_max_pool2d(y, (3, 5)).flatten(1), 180),
    "uneven max pool of a row": lambda: ending(
        lambda m, y: F.adaptive_max_pool1d(y.mean(2), 3).flatten(1), 36
    ),
    "LSTM cell": lambda: ending(recurrent, 6, cell=nn.LSTMCell(12, 6)),
    "GRU cell": lambda: ending(recurrent, 6, cell=nn.GRUCell(12, 6)),
}


@pytest.mark.parametrize("name", FORWARDS)
def test_it_is_pruned_and_exported_for_any_batch(name):
    assert_prunes(FORWARDS[name]())


def test_kernels_for_each_image_are_refused_for_their_groups():
    def step(m, y):
        kernels = m.router(y.mean((2, 3))).view(-1, 12, 1, 1)
        return F.conv2d(y.reshape(1, -1, 8, 8), kernels, groups=y.shape[0]).view(-1, 2, 64).mean(2)

    with pytest.raises(InputError, match="batch size as a convolution's `groups`"):
        captured(ending(step, 2, router=nn.Linear(12, 24)))


@dataclass
class Answer:
    logits: torch.Tensor
    loss: torch.Tensor | None = None


class Named(OrderedDict):
    pass


class Returning(nn.Module):
    def __init__(self, classifier, arrange):
        super().__init__()
        self.inner, self.arrange, self.pretrained_cfg = classifier, arrange, classifier.pretrained_cfg
        self.register_buffer("anchors", torch.arange(10.0).view(2, 5))

    def forward(self, x):
        return self.arrange(self, self.inner(x), self.inner.stem(x))


def flat(output):
    output = {"logits": output.logits} if isinstance(output, Answer) else output
    return list(output.values() if isinstance(output, dict) else output)


OUTPUTS = {
    "a dataclass": (lambda m, logits, maps: Answer(logits), ["logits"]),
    "a subclass of dict": (lambda m, logits, maps: Named(scores=logits), ["scores"]),
    "logits second": (
        lambda m, logits, maps: {"features": maps.mean((2, 3)), "logits": logits},
        ["features", "logits"],
    ),
    "time first, and a constant": (
        lambda m, logits, maps: (maps.mean(2).permute(2, 0, 1), m.anchors, logits),
        ["output_0", "output_1", "output_2"],
    ),
}


@pytest.mark.parametrize("name", OUTPUTS)
@torch.no_grad()
def test_the_logits_are_scored_and_the_file_keeps_the_models_layout(name, shapes, tmp_path):
    arrange, names = OUTPUTS[name]
    model, images = Returning(shapes.model, arrange).eval(), torch.randn(1, 3, SIDE, SIDE)
    result = edgesel.select(model, shapes.folder, method="saliency", remove="10%", output=tmp_path / "run")
    assert (result.metric, result.original.val_accuracy) == ("accuracy", pytest.approx(100, abs=2))
    file = edgesel.export(result, tmp_path / "model.onnx", pick="original").path
    session, expected = onnxruntime.InferenceSession(file), flat(model(images))
    assert [(y.name, y.shape) for y in session.get_outputs()] == [
        (n, list(y.shape)) for n, y in zip(names, expected, strict=True)
    ]
    assert mismatch(expected, session.run(None, {"input": images.numpy()})) < 1e-4
    assert mismatch(expected, flat(edgesel.load(result, pick="original")(images))) < 1e-4
    scored = edgesel.bench(file, data=shapes.folder, seconds=0.05).models[0].accuracy
    assert scored == pytest.approx(result.original.test_accuracy)


def test_a_model_whose_logits_come_second_is_resized_stored_and_read_again(shapes, tmp_path):
    model = Returning(shapes.model, OUTPUTS["logits second"][0]).eval()
    smaller = prepare_job(model, shapes.folder, ModelOptions(), seed=0).space.build(Plan(size=(24, 24)))
    assert mismatch(flat(model(*smaller.noise())), flat(smaller(*smaller.noise()))) < 1e-4
    again = prepare_job(
        edgesel.save(smaller, tmp_path / "a.safetensors"), shapes.folder, ModelOptions(), seed=0
    )
    assert again.task.name == "classes" and again.original.card.outputs[0].position == 1


def test_labels_that_fit_two_later_outputs_are_not_guessed_at(shapes):
    model = Returning(shapes.model, lambda m, logits, maps: (maps.mean((2, 3)), logits, -logits))
    with pytest.raises(InputError, match="fit outputs 1, 2"):
        edgesel.search(model, shapes.folder)


def test_a_model_of_signals_is_first_told_to_bring_a_dataset(tmp_path):
    np.savez(tmp_path / "x.npz", x=np.zeros((9, 2, 40), np.float32), y=np.arange(9) % 3)
    with pytest.raises(InputError, match="pass a Dataset") as caught:
        edgesel.search(nn.Sequential(nn.Conv1d(2, 3, 40), nn.Flatten()), tmp_path / "x.npz")
    assert "--size" not in str(caught.value)


def test_counters_and_inner_wrappers_in_a_checkpoint_are_passed_over(shapes, tmp_path):
    state = {
        key.replace("branch.1.", "branch.module.1."): value
        for key, value in shapes.model.state_dict().items()
    }
    torch.save(
        state | {"stem.0.total_ops": torch.zeros(1), "total_params": torch.zeros(1)}, tmp_path / "w.pt"
    )
    source = load_model(type(shapes.model)(), weights=tmp_path / "w.pt")
    torch.testing.assert_close(source.module.state_dict(), shapes.model.state_dict())


def test_a_checkpoint_with_pruning_masks_is_read_as_it_runs(tmp_path):
    masked = prune.l1_unstructured(conv(3, 8), "weight", 0.5)
    torch.save(masked.state_dict() | {"__flops__": torch.zeros(1)}, tmp_path / "w.pt")
    assert torch.equal(load_model(conv(3, 8), weights=tmp_path / "w.pt").module.weight, masked.weight)


def test_any_object_that_holds_tensors_is_an_output():
    model = Model(lambda m, x: SimpleNamespace(logits=m.first(x), name="a"), first=conv(3, 4))
    assert list(load_model(model).module(*model.example_inputs)) == ["logits"]
