"""Images reach a model as they did in its training."""

import numpy as np
import pytest
import timm
import torchvision
from PIL import Image
from torch import nn

from edgesel.core.errors import InputError
from edgesel.core.preprocessing import Preprocessing
from edgesel.data import pixels
from edgesel.data.images import ImageSplit
from edgesel.data.stores import FileStore
from edgesel.models.sources import load_model

SHAPES = [(301, 457), (333, 120), (64, 65), (224, 224)]


def stating(config):
    model = nn.Conv2d(3, 1, 1)
    model.pretrained_cfg = config
    return model


def prepared(source, steps):
    return pixels.normalise(pixels.prepare(source, steps)[None], steps)[0]


def assert_alike(steps, transform):
    for shape in (*((*shape, 3) for shape in SHAPES), SHAPES[0]):
        source = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        expected = transform(Image.fromarray(source).convert("RGB"))
        np.testing.assert_allclose(prepared(source, steps), expected, atol=1e-5)


def test_every_kind_of_timm_weights_gets_timms_tensors():
    configs = [timm.models.get_pretrained_cfg(name).to_dict() for name in timm.list_pretrained()]
    kinds = {(c["crop_mode"], np.sign(c["crop_pct"] - 1), len(set(c["input_size"][1:]))): c for c in configs}
    assert {mode for mode, *_ in kinds} == {"center", "squash", "border"}
    oblong = [
        configs[0] | {"input_size": (3, 60, 90), "crop_pct": 0.9, "crop_mode": mode} for mode, *_ in kinds
    ]
    for config in (*kinds.values(), *oblong):
        transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=config))
        assert_alike(load_model(stating(config)).preprocessing, transform)


@pytest.mark.parametrize("name", ["squeezenet1_1", "efficientnet_v2_s"])
def test_torchvisions_weights_get_its_tensors(name, monkeypatch):
    monkeypatch.setattr(torchvision.models, "get_model", lambda *_, **__: nn.Conv2d(3, 1, 1))
    transform = torchvision.models.get_model_weights(name).DEFAULT.transforms()
    assert_alike(load_model(f"torchvision:{name}").preprocessing, transform)


@pytest.mark.parametrize("crop", [{}, {"crop_pct": 1.0}, {"crop_pct": 1.15}])
def test_without_a_crop_mode_the_whole_image_is_read(crop):
    steps = load_model(stating({"input_size": (3, 20, 20), "mean": (0,), "std": (1,), **crop})).preprocessing
    transforms = torchvision.transforms
    assert_alike(steps, transforms.Compose([transforms.Resize((20, 20)), transforms.ToTensor()]))


def test_an_unknown_crop_mode_is_named():
    with pytest.raises(InputError, match="center, squash, border"):
        load_model(stating({"crop_mode": "centre"}))


@pytest.mark.parametrize(("mode", "labelled"), [("center", 16), ("squash", 16), ("border", 8)])
def test_masks_follow_their_images(tmp_path, mode, labelled):
    mask = np.random.default_rng(0).integers(2, size=(20, 40), dtype=np.uint8)
    Image.fromarray(mask).save(tmp_path / "mask.png")
    Image.fromarray(mask * 255).save(tmp_path / "image.png")
    split = ImageSplit.of(FileStore(tmp_path, ["image.png"]), masks=FileStore(tmp_path, ["mask.png"]))
    steps = Preprocessing(size=(16, 16), mean=(0.5,), std=(0.5,), crop_mode=mode, interpolation="nearest")
    image, classes = split.inputs(np.arange(1), steps)[0][0, 0], split.targets(np.arange(1), steps)[0]
    np.testing.assert_array_equal(classes, np.select([image > 0.5, image < -0.5], [1, 0], 255))
    assert (classes != 255).sum() == 16 * labelled


def test_bgr_reverses_the_channels_and_the_mean_is_in_the_models_order():
    steps = load_model(stating({}), size=2, mean="0.1,0.2,0.3", std="1,0.5,0.25", bgr=True).preprocessing
    red = np.full((2, 2, 3), (255, 0, 0), np.uint8)
    np.testing.assert_allclose(prepared(red, steps)[:, 0, 0], [-0.1, -0.4, 2.8], atol=1e-6)
    assert "BGR" in str(steps)
    with pytest.raises(InputError, match="Drop --bgr"):
        load_model(nn.Conv2d(1, 1, 1), bgr=True)
