"""The original must be fed what it was trained on, and the file must answer as it does at batch 1."""

import numpy as np
import pytest
import torch
from torch import nn

import edgesel
from tests.parts import SIDE, answers, inspector, normalised, plates, stored, trained


def tinted(count, seed):
    images, labels = plates((count,), seed)[0][..., None].repeat(3, 3), np.arange(count) % 3
    images[np.arange(count), 10:20, 10:20, labels] += 60
    return images, labels


def test_a_model_trained_on_bgr_stops_the_run_until_that_is_said(tmp_path):
    images, labels = tinted(300, 9)
    model = trained(lambda: inspector(3, channels=3), images[..., ::-1], labels, steps=60)
    data = stored(tmp_path / "tints.npz", train=tinted(150, 0), val=tinted(150, 1))
    with pytest.raises(edgesel.InputError, match=r"trained on BGR\. Pass --bgr"):
        edgesel.search(model, data, output=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    result = edgesel.search(model, data, bgr=True, budget="0.1s", output=tmp_path / "run")
    assert result.original.val_accuracy > 98


class Branching(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model, self.pretrained_cfg = model, model.pretrained_cfg

    def forward(self, images):
        return self.model(images if images.shape[0] > 1 else images.flip(3) * 0.5)


def test_a_branch_on_the_batch_size_is_refused(line, tmp_path):
    with pytest.raises(edgesel.InputError, match="batch"):
        edgesel.search(Branching(line.model), line.data, output=tmp_path / "run")


def test_batch_norm_without_statistics_is_scored_and_shipped_as_at_batch_one(tmp_path):
    def make():
        model = inspector(3)
        model[1][1] = nn.BatchNorm2d(32, track_running_stats=False)
        return model

    model, (images, labels) = trained(make, *plates((200, 200, 200), 9), steps=100), plates((50, 50, 50), 1)
    data = stored(tmp_path / "plates.npz", train=plates((50, 50, 50), 0), val=(images, labels))
    result = edgesel.search(model, data, budget="0.1s", output=tmp_path / "run")
    singly = torch.cat([model(each.view(1, 1, SIDE, SIDE)) for each in normalised(images)]).detach().numpy()
    (shipped,) = answers(edgesel.export(result, tmp_path / "model.onnx", pick="original").path, images)
    np.testing.assert_allclose(shipped, singly, atol=1e-3)
    assert result.original.val_accuracy == pytest.approx(100 * np.mean(singly.argmax(1) == labels))
