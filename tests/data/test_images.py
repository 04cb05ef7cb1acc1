import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from edgesel.core.errors import InputError
from edgesel.core.preprocessing import Preprocessing
from edgesel.data import pixels
from edgesel.data.cache import CACHE, LEAST_CHARGE, PixelCache
from edgesel.data.dataset import UnreadableImage
from edgesel.data.fashion import FASHION, open_fashion
from edgesel.data.images import ImageSplit
from edgesel.data.reading import open_data
from edgesel.data.stores import FileStore
from tests.data.samples import RAW, fill, noise, pixels_of, save

GREY = noise(1, (8, 10))
COLOUR = noise(2)


def split_of(*paths):
    return ImageSplit.of(FileStore(paths[0].parent, [path.name for path in paths]))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("crop_pct", [1.0, 0.875])
def test_inputs_equal_torchvisions_transforms_on_mixed_sizes(tmp_path, channels, interpolation, crop_pct):
    transforms = pytest.importorskip("torchvision.transforms")
    shapes = [(130, 171, 3), (61, 40, 3), (28, 28, 3), (45, 33)]
    paths = [save(tmp_path / f"{n}.jpg", noise(n, shape)) for n, shape in enumerate(shapes)]
    mean, std = (0.5, 0.4, 0.3)[:channels], (0.2, 0.3, 0.4)[:channels]
    reference = transforms.Compose(
        [
            transforms.Resize((28, 28) if crop_pct == 1 else 32, transforms.InterpolationMode(interpolation)),
            transforms.CenterCrop(28),
            transforms.ToTensor(),
            transforms.Normalize(mean, std),
        ]
    )
    expected = [reference(Image.open(path).convert("L" if channels == 1 else "RGB")) for path in paths]
    steps = Preprocessing(size=(28, 28), mean=mean, std=std, crop_pct=crop_pct, interpolation=interpolation)
    split = split_of(*paths)
    split.inputs(np.arange(4), steps.at((14, 14)))  # another size in the cache must not matter
    for _ in ("decoded", "cached"):
        (batch,) = split.inputs(np.arange(4), steps)
        assert batch.dtype == np.float32
        np.testing.assert_allclose(batch, np.stack(expected), atol=1e-5)
        batch[:] = 0


def palette_image():
    image = Image.fromarray(GREY)
    image.putpalette(noise(3, (256, 3)).tobytes())
    image.info["transparency"] = bytes(range(256))
    return image


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("grey.png", GREY, np.dstack([GREY] * 3)),
        ("deep.png", GREY.astype(np.uint16) * 257, np.dstack([GREY] * 3)),
        ("deep.tif", GREY.astype(np.uint16) * 257, np.dstack([GREY] * 3)),
        ("alpha.png", np.dstack([COLOUR, GREY]), COLOUR),
        ("print.tif", Image.fromarray(COLOUR).convert("CMYK"), COLOUR),
        ("palette.png", palette_image(), noise(3, (256, 3))[GREY]),
        ("bits.png", GREY > 127, np.dstack([(GREY > 127) * 255] * 3)),
    ],
)
@pytest.mark.filterwarnings("error")
def test_every_mode_gives_the_clean_pixels(tmp_path, name, image, expected):
    np.testing.assert_array_equal(pixels_of(split_of(save(tmp_path / name, image)))[0], expected)


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    split = split_of(save(tmp_path / "phone.png", np.rot90(COLOUR), exif=exif))
    np.testing.assert_array_equal(pixels_of(split)[0], COLOUR)
    np.testing.assert_array_equal(split.picture(0), COLOUR)


@pytest.mark.parametrize("kept", [10, 150])
def test_a_corrupt_image_is_named(tmp_path, kept):
    path = save(tmp_path / "cut.png", COLOUR)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"cut\.png"):
        pixels_of(split_of(path))


def test_a_file_that_is_no_image_is_named_at_once(tmp_path):
    (fill(tmp_path, {"a": 3, "b": 3}) / "b" / "page.jpg").write_text("<html>404</html>")
    with pytest.raises(InputError, match=r"page\.jpg"):
        open_data(tmp_path)


def test_large_sources_do_not_push_resized_images_out(tmp_path, monkeypatch):
    paths = [save(tmp_path / f"{n}.bmp", noise(n, (200, 200, 3))) for n in range(20)]
    split = split_of(*paths)
    monkeypatch.setattr(CACHE, "limit", 1_500_000)
    first = pixels_of(split)
    for path in paths:
        path.unlink()
    np.testing.assert_array_equal(pixels_of(split), first)


def test_an_image_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(pixels, "MAX_PIXELS", 79)
    with pytest.raises(InputError, match="megapixels"):
        pixels_of(split_of(save(tmp_path / "huge.png", COLOUR)))


def test_the_cache_forgets_the_least_recently_used():
    cache = PixelCache(2 * LEAST_CHARGE)
    cache.put("a", COLOUR)
    cache.put("b", COLOUR)
    cache.get("a")
    cache.put("c", COLOUR)
    assert [cache.get(key) is not None for key in "abc"] == [True, False, True]


def test_data_larger_than_the_cache_streams_through_it(tmp_path, monkeypatch):
    split = open_data(fill(tmp_path, {"train": 20, "val": 1})).train
    monkeypatch.setattr(CACHE, "limit", 3 * LEAST_CHARGE)
    expected = [np.asarray(Image.open(split.name(index))) for index in range(len(split))]
    np.testing.assert_array_equal(pixels_of(split), expected)
    assert 0 < CACHE.size <= 3 * LEAST_CHARGE


def test_a_packed_subset_needs_no_disk(tmp_path):
    train = open_data(fill(tmp_path / "data", {"a": 5, "b": 5})).train
    sent, expected = pickle.dumps(train.subset(np.array([7, 0])).packed()), pixels_of(train)[[7, 0]]
    shutil.rmtree(tmp_path / "data")
    np.testing.assert_array_equal(pixels_of(copy := pickle.loads(sent)), expected)
    assert copy.targets(np.arange(2), RAW).tolist() == [1, 0]


@pytest.mark.parametrize("suffix", ["jpg", "bmp"])
def test_a_photo_is_held_small_and_resizes_as_it_would_have_whole(tmp_path, suffix):
    photo = Image.fromarray(noise(0, (40, 60, 3))).resize((3000, 2000), Image.BICUBIC)
    photo.save(path := tmp_path / f"photo.{suffix}")
    split = split_of(path)
    assert split.images.source(0).shape == (500, 750, 3)
    direct = np.asarray(Image.open(path).resize((224, 224), Image.BILINEAR))
    found = split.inputs(np.zeros(1, int), RAW.at((224, 224)))[0][0].transpose(1, 2, 0)
    assert np.abs(found - direct).mean() < 1


def test_file_readers_work_without_torch(tmp_path):
    script = (
        "import sys; from edgesel.data.reading import open_data as o; o(sys.argv[1]); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script, fill(tmp_path, {"a": 3, "b": 3})])
    assert b"torch" not in modules.split()


def test_the_bundled_images_are_balanced_and_small():
    data = open_fashion()
    counts = [np.bincount(split.labels).tolist() for split in (data.train, data.val, data.test)]
    assert counts == [[500] * 10, [150] * 10, [150] * 10]
    assert data.class_names[data.train.labels[0]] == "Ankle boot"
    assert sum(path.stat().st_size for path in FASHION.parent.iterdir()) < 4_000_000


@pytest.mark.parametrize("removed", [False, True])
@pytest.mark.parametrize("bad", [0, 2])
def test_an_unreadable_image_carries_its_name(tmp_path, bad, removed):
    train = open_data(fill(tmp_path, {"train": 4, "val": 1})).train
    file = tmp_path / f"train/{bad}.png"
    file.unlink() if removed else file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(UnreadableImage, match=f"{bad}.png") as caught:
        pixels_of(train)
    assert pickle.loads(pickle.dumps(caught.value)).name == train.name(bad) == str(file)
    assert len(pixels_of(train.subset(np.array([1, 3])))) == 2


def test_crop_modes_do_not_share_cached_pixels(tmp_path):
    for split, seed in (("train", 0), ("val", 1)):
        save(tmp_path / split / "images/x.png", noise(seed, (8, 30, 3)))
        save(tmp_path / split / "masks/x.png", noise(seed, (8, 30)) % 2)
    val, first = open_data(tmp_path).val, np.array([0])
    centred = RAW.model_copy(update={"crop_mode": "center"})
    pixels_of(val), val.targets(first, RAW)
    np.testing.assert_array_equal(pixels_of(val, centred)[0], noise(1, (8, 30, 3))[:, 10:20])
    np.testing.assert_array_equal(val.targets(first, centred)[0], noise(1, (8, 30))[:, 10:20] % 2)
