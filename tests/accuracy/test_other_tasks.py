"""Models whose largest score is not their answer: regressors, taggers, and those with several outputs."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import edgesel
from edgesel.api.opening import ModelOptions
from edgesel.api.preparation import prepare_job
from edgesel.runs.constraint import Constraint
from tests.parts import answers, inspector, normalised, plates, stored, trained


def slots(count, seed):
    """Plates with a dark slot that is always wider than it is high, and its sides."""
    random, images = np.random.default_rng(seed), plates((count,), seed)[0]
    sides = np.stack([random.integers(9, 15, count), random.integers(2, 8, count)], 1)
    for image, (width, height) in zip(images, sides, strict=True):
        image[12 : 12 + height, 12 : 12 + width] -= 50
    return images, np.float32(sides / 4)


def marked(count, seed):
    """Plates with any of a stain and a line."""
    images, tags = plates((count,), seed)[0], np.random.default_rng(seed).random((count, 2)) < 0.5
    images[tags[:, 0], 6:14, 6:14] -= 35
    images[tags[:, 1], 28, 10:30] += 60
    return images, np.float32(tags)


def explained(predicted, truth):
    return 100 * (1 - np.mean((predicted - truth) ** 2 / truth.var(0)))


@pytest.fixture(scope="module")
def gauge():
    model = trained(lambda: inspector(2), *slots(1000, 9), F.mse_loss, 300)
    model.num_classes = 2
    return model


@pytest.fixture(scope="module")
def tagger():
    model = trained(lambda: inspector(2), *marked(600, 9), F.binary_cross_entropy_with_logits, 80)
    model.num_classes = 2
    return model


@pytest.mark.parametrize("labelled", [False, True])
def test_a_regressor_keeps_its_values(gauge, tmp_path, labelled):
    train, val = (slots(count, seed)[: 1 + labelled] for seed, count in enumerate((1000, 400)))
    data = stored(tmp_path / "slots.npz", train=train, val=val)
    result = edgesel.search(gauge, data, budget="7s", threads=1, output=tmp_path / "run")
    assert result.task == ("regression" if labelled else "outputs")
    images, truth = slots(400, 5)
    (after,) = answers(edgesel.export(result, tmp_path / "model.onnx").path, images)
    before = explained(gauge(normalised(images)).detach().numpy(), truth)
    assert before > 90 and explained(after, truth) > before - 2


def test_a_regressor_is_scored_by_explained_variance_everywhere(gauge, tmp_path):
    images, truth = slots(200, 1)
    data = stored(tmp_path / "slots.npz", train=slots(200, 0), val=(images, truth))
    result = edgesel.select(gauge, data, method="magnitude", remove="10%", output=tmp_path / "run")
    file = edgesel.export(result, tmp_path / "model.onnx").path
    expected = pytest.approx(explained(answers(file, images)[0], truth), abs=0.01)
    assert (result.metric, result.chosen.val_accuracy) == ("R²", expected)
    assert edgesel.bench([file], data=data, seconds=0.01).models[0].accuracy == expected


def test_multi_hot_labels_in_a_dataset_are_used(tagger, tmp_path):
    def dataset(count, seed):
        images, tags = marked(count, seed)
        return list(zip(normalised(images), torch.from_numpy(tags), strict=True))

    data = {"train": dataset(600, 0), "val": dataset(400, 1)}
    result = edgesel.select(tagger, data, method="random", remove="60%", output=tmp_path / "run")
    assert (result.task, result.metric) == ("multilabel", "F1")
    images, tags = marked(400, 1)
    raised = answers(edgesel.export(result, tmp_path / "model.onnx").path, images)[0] > 0
    f1 = 200 * np.sum(raised * tags) / np.sum(raised + tags)
    assert result.chosen.val_accuracy == pytest.approx(f1, abs=0.01)
    assert not Constraint(1).allows(result.chosen)


def test_without_labels_only_a_known_classifier_is_held_by_its_class(line, tagger, tmp_path):
    data = stored(tmp_path / "plates.npz", train=plates((60, 20, 20), 0)[:1], val=plates((30, 10, 10), 1)[:1])

    def task(model, asked=None):
        return prepare_job(model, data, ModelOptions(), seed=0, task=asked).task.name

    with_softmax = nn.Sequential(line.model, nn.Softmax(1))
    with_softmax.pretrained_cfg = line.model.pretrained_cfg
    assert (task(tagger), task(tagger, "classes"), task(with_softmax)) == ("outputs", "classes", "classes")


class Both(nn.Module):
    def __init__(self, first, second):
        super().__init__()
        self.first, self.second, self.pretrained_cfg = first, second, first.pretrained_cfg

    def forward(self, images):
        return {"tags": self.first(images), "sides": self.second(images)}


def test_a_second_output_is_held_to_the_limit(tagger, gauge, tmp_path):
    data = stored(tmp_path / "marks.npz", train=marked(200, 0), val=marked(200, 1))
    options = {"method": "random", "remove": "60%", "layers": "second.*"}
    harmed = edgesel.select(Both(tagger, gauge), data, output=tmp_path / "run", **options).chosen
    assert harmed.val_drop == 0
    assert Constraint(1).objection(harmed) == "over the limit for the output sides"


def test_a_target_for_each_output_is_not_read_as_labels_of_the_first(tagger, gauge):
    images, tags = marked(60, 0)
    dataset = list(zip(normalised(images), *tags.astype(int).T, strict=True))
    with pytest.raises(edgesel.InputError, match=r"several targets.*--task multilabel"):
        prepare_job(Both(tagger, gauge), dataset, ModelOptions(), seed=0)


def test_a_users_metric_gets_an_allowance_for_luck(shapes, tmp_path):
    def percent_right(outputs, targets):
        return 100 * np.mean(outputs.argmax(1).numpy() == targets)

    options = {"method": "magnitude", "remove": "60%"}
    own, usual = (
        edgesel.select(shapes.model, shapes.folder, metric=metric, output=tmp_path / name, **options).chosen
        for name, metric in {"own": percent_right, "usual": None}.items()
    )
    assert own.val_drop == pytest.approx(usual.val_drop) and own.val_drop > 0
    assert own.cautious_drop > own.val_drop
    assert np.ptp(own.val_drop_interval) == pytest.approx(np.ptp(usual.val_drop_interval), rel=0.4)


def test_a_metric_may_be_lower_is_better(gauge, tmp_path):
    def error_in_pixels(outputs, targets):
        return 4 * np.abs(outputs.numpy() - targets).mean()

    data = stored(tmp_path / "slots.npz", train=slots(200, 0), val=slots(200, 1))
    result = edgesel.select(
        gauge, data, method="random", remove="60%", metric=error_in_pixels, output=tmp_path / "run"
    )
    assert result.metric == "negated error_in_pixels" and result.chosen.val_drop > 1
