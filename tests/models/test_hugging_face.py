"""Hugging Face classifiers, saved here by transformers."""

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from PIL import Image

import edgesel
from edgesel.core.errors import InputError
from edgesel.data.images import ImageSplit
from edgesel.data.stores import FileStore
from edgesel.models.sources import load_model
from tests.shapes import CLASSES

CONFIG = transformers.ResNetConfig(
    embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], id2label=dict(enumerate(CLASSES))
)
SQUARE = {"height": 40, "width": 40}
PROCESSORS = {
    "ConvNext": {"size": {"shortest_edge": 48}, "crop_pct": 0.875, "image_mean": [0.4, 0.5, 0.6]},
    "ViT": {"size": {"height": 32, "width": 48}},
    "MobileNetV2": {"size": {"shortest_edge": 47}, "crop_size": SQUARE},
    "MobileViT": {"size": {"shortest_edge": 45}, "crop_size": SQUARE},
    "EfficientNet": {"size": {"height": 47, "width": 47}, "crop_size": SQUARE, "do_center_crop": True},
    "PoolFormer": {"size": {"shortest_edge": 40}, "crop_size": SQUARE},
}


def saved(folder, family="ConvNext", kind=transformers.ResNetForImageClassification):
    torch.manual_seed(0)
    model = kind(CONFIG).eval()
    processor = getattr(transformers, f"{family}ImageProcessorPil")(**PROCESSORS[family])
    model.save_pretrained(folder), processor.save_pretrained(folder)
    return model, processor


@pytest.mark.parametrize("family", PROCESSORS)
def test_images_become_the_tensors_that_transformers_makes(family, tmp_path):
    _, processor = saved(tmp_path, family)
    how = load_model(tmp_path).preprocessing
    for width, height in [(90, 61), (57, 131), (64, 64), (20, 33)]:
        photo = Image.fromarray(
            np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
        )
        photo.save(tmp_path / "photo.png")
        (ours,) = ImageSplit.of(FileStore(tmp_path, ["photo.png"])).inputs(np.arange(1), how)
        np.testing.assert_allclose(ours, processor(photo, return_tensors="np")["pixel_values"], atol=1e-4)


@torch.no_grad()
def test_a_folder_is_pruned_and_exported_with_its_labels(shapes, tmp_path):
    model, _ = saved(tmp_path / "model")
    photos = shapes.folder / "val" / "bar"
    result = edgesel.select(
        f"hf:{tmp_path / 'model'}", photos, method="saliency", remove="25%", output=tmp_path / "run"
    )
    assert result.task == "classes" and result.chosen.parameters < 0.7 * result.original.parameters
    assert edgesel.load(result).card.class_names == list(CLASSES)
    session = onnxruntime.InferenceSession(edgesel.export(result, tmp_path / "a.onnx", pick="original").path)
    images = torch.randn(1, 3, 48, 48)
    np.testing.assert_allclose(
        session.run(None, {"input": images.numpy()})[0], model(images).logits, atol=1e-4
    )


def test_a_backbone_is_not_given_a_random_head(tmp_path):
    saved(tmp_path, kind=transformers.ResNetModel)
    with pytest.raises(InputError, match="no weights for classifier"):
        load_model(tmp_path)


def test_code_in_the_folder_is_not_run(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "config.json").write_text(
        '{"auto_map": {"AutoConfig": "own.A", "AutoModelForImageClassification": "own.B"}}'
    )
    with pytest.raises(InputError, match="Cannot load"):
        load_model(tmp_path)
    assert not (tmp_path / "ran").exists()
