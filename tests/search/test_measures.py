"""Cases where a careless measure would let a ruined model through."""

import json

import onnxruntime
import pytest
import torch
from torch import nn

import edgesel
from edgesel.api.opening import ModelOptions
from edgesel.api.preparation import prepare_job
from tests.shapes import SIDE, draw, normalised


class IsBar(nn.Module):
    def __init__(self, classifier, last):
        super().__init__()
        self.classifier, self.last = classifier, last

    def forward(self, images):
        scores = self.classifier(images)
        return self.last(scores[:, :1] - scores[:, 1:].amax(1, keepdim=True))


def examples(label=int):
    images, labels, _ = draw(150, 0)
    return list(zip(normalised(images), map(label, labels), strict=True))


@pytest.mark.parametrize("last", [nn.Identity(), nn.Sigmoid()], ids=["logit", "sigmoid"])
def test_one_score_stands_for_two_classes(shapes, tmp_path, last):
    data = examples(lambda label: int(label == 0))
    result = edgesel.select(
        IsBar(shapes.model, last), data, method="random", remove="95%", output=tmp_path / "run"
    )
    assert result.original.val_accuracy > 90
    assert result.chosen.val_drop > 10


def test_a_metric_given_as_a_share_is_refused(shapes, tmp_path):
    with pytest.raises(edgesel.InputError, match="multiply a share by 100"):
        edgesel.search(
            shapes.model, shapes.folder, metric=lambda outputs, targets: 0.93, output=tmp_path / "run"
        )


def test_a_dataset_with_another_class_count_is_refused(shapes, tmp_path):
    with pytest.raises(edgesel.InputError, match="the data has 2 "):
        edgesel.search(shapes.model, examples(lambda label: int(label == 0)), output=tmp_path / "run")


def test_channels_that_feed_only_a_second_output_are_not_free(shapes):
    class Twice(nn.Sequential):
        def forward(self, images):
            scores = self[0](images)
            return scores, scores.exp()

    job = prepare_job(Twice(shapes.model), examples(), ModelOptions(), seed=0)
    outputs = [torch.randn(8, 3, requires_grad=True), torch.randn(8, 3, requires_grad=True)]
    assert torch.autograd.grad(job.task.jitter(outputs), outputs[1])[0].abs().min() > 0


def test_ready_tensors_can_shrink(shapes):
    job = prepare_job(shapes.model, examples(), ModelOptions(), seed=0)
    smaller = job.space.at(job.space.sizes()[1]).network.card.preprocessing
    assert job.data.val.inputs([0], smaller)[0].shape == (1, 3, SIDE - 2, SIDE - 2)


@pytest.mark.parametrize("stated", [{}, {"mean": 0.5, "std": 0.5}])
def test_an_export_states_only_the_normalisation_that_is_known(shapes, tmp_path, stated):
    model = nn.Sequential(shapes.model)  # which hides its pretrained_cfg
    result = edgesel.select(
        model, examples(), method="magnitude", remove="25%", output=tmp_path / "run", **stated
    )
    session = onnxruntime.InferenceSession(edgesel.export(result, tmp_path / "model.onnx").path)
    preprocessing = json.loads(session.get_modelmeta().custom_metadata_map["edgesel"])["preprocessing"]
    assert (preprocessing and preprocessing["mean"]) == ([0.5] * 3 if stated else None)
