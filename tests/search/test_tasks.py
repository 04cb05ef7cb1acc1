"""Searches on tasks other than classifying one labelled image."""

import numpy as np
import onnxruntime
import pytest
import torch
from click.testing import CliRunner
from PIL import Image
from torch import nn

import edgesel
from edgesel.cli.main import main
from tests.detector import detector
from tests.shapes import SIDE, draw, normalised, trained, unit


def segmenter():
    model = nn.Sequential(
        unit(3, 32, 2), unit(32, 48), nn.Conv2d(48, 2, 1), nn.Upsample(scale_factor=2, mode="bilinear")
    )
    model.pretrained_cfg = {"input_size": (3, SIDE, SIDE), "mean": (0.5,) * 3, "std": (0.5,) * 3}
    return model


def save_all(folder, images):
    folder.mkdir(parents=True)
    for number, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{number}.png")


def test_a_segmenter_is_scored_by_miou_without_the_ignored_label(tmp_path):
    images, _, masks = draw(160, 0)
    model = trained(segmenter, images, masks)
    images, _, masks = draw(60, 1)
    masks[:, :, :8] = 255
    for split, (pictures, labels) in {"train": draw(160, 0)[::2], "val": (images, masks)}.items():
        save_all(tmp_path / "data" / split / "images", pictures)
        save_all(tmp_path / "data" / split / "masks", labels)
    result = edgesel.search(
        model, tmp_path / "data", budget="12s", max_drop=5, minimize="parameters", output=tmp_path / "run"
    )

    predicted, counted = model(normalised(images)).argmax(1).numpy(), masks != 255
    ious = [
        ((predicted == c) & (masks == c)).sum() / (((predicted == c) | (masks == c)) & counted).sum()
        for c in (0, 1)
    ]
    assert (result.metric, result.original.val_accuracy) == (
        "mIoU",
        pytest.approx(100 * np.mean(ious), abs=0.01),
    )
    assert result.chosen.parameters < result.original.parameters and result.chosen.val_drop <= 5


def test_a_segmenter_on_a_smaller_input_is_still_scored_on_whole_masks(tmp_path):
    for seed, split in enumerate(("train", "val")):
        for part, pictures in zip(("images", "masks"), draw(120, seed)[::2], strict=True):
            save_all(tmp_path / "data" / split / part, pictures)
    model = trained(segmenter, *draw(160, 0)[::2])
    result = edgesel.search(model, tmp_path / "data", budget="10s", max_drop=15, output=tmp_path / "run")
    file, (images, _, masks) = edgesel.export(result, tmp_path / "model.onnx").path, draw(120, 1)
    session, size = onnxruntime.InferenceSession(file), result.chosen.input_size
    assert size[0] < SIDE

    def predicted(image):
        small = np.array(Image.fromarray(image).resize(size, Image.BILINEAR))
        mask = session.run(None, {"input": normalised(small[None]).numpy()})[0][0].argmax(0)
        return np.array(Image.fromarray(mask.astype(np.uint8)).resize((SIDE, SIDE), Image.NEAREST))

    found = np.stack(list(map(predicted, images)))
    ious = [((found == c) & (masks == c)).sum() / ((found == c) | (masks == c)).sum() for c in (0, 1)]
    assert result.chosen.val_accuracy == pytest.approx(100 * np.mean(ious), abs=0.3)
    scored = edgesel.bench(file, data=tmp_path / "data", seconds=0.1).models[0].accuracy
    assert scored == pytest.approx(result.chosen.val_accuracy, abs=0.01)


def test_a_detector_goes_through_a_search_on_unlabelled_images(tmp_path):
    save_all(tmp_path / "photos", draw(120, 0)[0])
    model = detector().eval()
    result = edgesel.search(
        model, tmp_path / "photos", size=64, budget="9s", max_drop=20, output=tmp_path / "run"
    )
    assert (result.metric, result.original.val_accuracy) == ("agreement with the original", 100)
    assert any(entry.parameters < result.original.parameters for entry in result.front)
    session = onnxruntime.InferenceSession(edgesel.export(result, tmp_path / "model.onnx").path)
    (found,) = session.run(None, {"input": np.zeros((1, 3, 64, 64), np.float32)})
    assert found.shape == model(torch.zeros(1, 3, 64, 64)).shape


def test_a_metric_from_a_file_replaces_accuracy(shapes, tmp_path):
    source = "def recall_of_bars(outputs, targets):\n"
    source += "    return 50 * (outputs.argmax(1).numpy()[targets == 0] == 0).mean()\n"
    (tmp_path / "scoring.py").write_text(source)
    metric = ["--metric", f"{tmp_path / 'scoring.py'}:recall_of_bars"]
    arguments = ["search", *shapes.arguments, *metric, "--budget", "6s", "-o", str(tmp_path / "run")]
    outcome = CliRunner().invoke(main, arguments, catch_exceptions=False)
    images, labels, _ = draw(210, 1)
    expected = 50 * (shapes.model(normalised(images)).argmax(1).numpy()[labels == 0] == 0).mean()
    assert f"Original: recall_of_bars {expected:.2f}" in outcome.stderr


class WithAnOffset(nn.Module):
    def __init__(self, classifier):
        super().__init__()
        self.classifier = classifier
        self.example_inputs = torch.zeros(1, 3, SIDE, SIDE), torch.zeros(1, 3)

    def forward(self, images, offset):
        scores = self.classifier(images) + offset
        return {"scores": scores, "confidence": scores.softmax(1).amax(1)}


def test_several_inputs_and_a_dict_of_outputs_come_from_a_dataset(shapes, tmp_path):
    images, labels, _ = draw(400, 0)
    dataset = [
        ((image, torch.zeros(3)), label) for image, label in zip(normalised(images), labels, strict=True)
    ]
    loader = torch.utils.data.DataLoader(dataset, batch_size=16)
    result = edgesel.search(
        WithAnOffset(shapes.model),
        loader,
        budget="12s",
        max_drop=5,
        minimize="parameters",
        output=tmp_path / "run",
    )
    assert result.chosen.parameters < result.original.parameters
    session = onnxruntime.InferenceSession(edgesel.export(result, tmp_path / "model.onnx").path)
    assert [given.shape for given in session.get_inputs()] == [[1, 3, SIDE, SIDE], [1, 3]]
    assert [output.name for output in session.get_outputs()] == ["scores", "confidence"]
