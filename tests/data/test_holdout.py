import numpy as np
import pytest
import torch
from PIL import Image

from edgesel.core.errors import InputError
from edgesel.data import holdout
from edgesel.data.reading import open_data
from tests.data.samples import fill, save

SIDE = 32


def scene(random, width=SIDE + 4):
    shading = Image.fromarray(random.normal(130, 30, (6, 6 * width // SIDE)).astype(np.float32))
    return np.asarray(shading.resize((width, SIDE + 4), Image.Resampling.BICUBIC))


def shot(random, view):
    return (view * random.uniform(0.85, 1.15) + random.normal(0, 6, view.shape)).clip(0, 255).astype(np.uint8)


def clips(count=40, frames=20, shuffled=False):
    """Shaky, noisy frames that drift in brightness, and the clip of each."""
    random = np.random.default_rng(0)
    views = [scene(random) for _ in range(count)]
    clip = np.repeat(np.arange(count), frames)
    clip = random.permutation(clip) if shuffled else clip
    corners = random.integers(0, 3, (len(clip), 2))
    x = [shot(random, views[n][i : i + SIDE, j : j + SIDE]) for n, (i, j) in zip(clip, corners, strict=True)]
    return np.stack(x), clip


def archive(folder, **content):
    np.savez(folder / "set.npz", **content)
    return folder / "set.npz"


def plain_split(labels, seed):
    """The first fifth of each class in a shuffle."""
    order = np.random.default_rng(seed).permutation(len(labels))
    classes = [order[labels[order] == label] for label in np.unique(labels)]
    return sorted(row for rows in classes for row in rows[: max(1, round(len(rows) / 5))])


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("form", ["npz", "files", "pictures", "tensors"])
def test_clips_stay_on_one_side(tmp_path, form, shuffled):
    x, clip = clips(shuffled=shuffled)
    y = clip % 2
    if form == "files":
        for row, image in enumerate(x):
            save(tmp_path / str(y[row]) / f"{row:03}.jpg", image, quality=50 + row % 40)
        given, clip = tmp_path, clip[np.argsort(y, kind="stable")]
    elif form == "npz":
        given = archive(tmp_path, x=x, y=y)
    else:
        given = list(zip(x if form == "pictures" else torch.tensor(x[:, None] / 64 - 2), y, strict=True))
    data = open_data(given)
    assert not set(clip[data.train.rows]) & set(clip[data.val.rows])
    assert (np.bincount(data.val.labels).tolist(), len(data.train)) == ([80, 80], 640)
    assert "800 images are near-duplicates" in data.notes[1]


def test_the_seed_chooses_the_clips(tmp_path):
    path = archive(tmp_path, x=clips()[0])
    first, again, other = (open_data(path, seed=seed).val.rows.tolist() for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("defect", ["anywhere", "in one place"])
def test_parts_on_one_background_are_split_one_by_one(tmp_path, seed, defect):
    random = np.random.default_rng(0)
    y = random.permutation(np.repeat([0, 1, 2], [900, 60, 40]))
    x = scene(random) + random.normal(0, 9, (1000, SIDE + 4, SIDE + 4))
    for image, label in zip(x, y, strict=True):
        i, j = random.integers(2, 26, 2) if defect == "anywhere" else (9, 9)
        side = (0, 2, 3 if defect == "anywhere" else 9)[label]
        image[i : i + side, j : j + side] -= 60
    data = open_data(archive(tmp_path, x=x.clip(0, 255).astype(np.uint8), y=y), seed=seed)
    assert (data.val.rows.tolist(), len(data.notes)) == (plain_split(y, seed), 1)


@pytest.mark.parametrize("shuffled", [False, True])
def test_one_long_video_is_cut_into_stretches(tmp_path, shuffled):
    random = np.random.default_rng(0)
    panorama, time = scene(random, 400), random.permutation(700) if shuffled else np.arange(700)
    x = np.stack([shot(random, panorama[:SIDE, t // 2 : t // 2 + SIDE]) for t in time])
    data = open_data(archive(tmp_path, x=x))
    held = np.isin(np.arange(700), time[data.val.rows])
    assert 90 <= held.sum() <= 200
    assert np.count_nonzero(np.diff(held)) <= 10  # a random fifth would have about 220 edges


def test_a_rare_label_gets_its_share_of_val(tmp_path):
    random = np.random.default_rng(0)
    y = np.stack([random.random(300) < 0.5, np.arange(300) < 5, np.arange(300) >= 290], 1)
    path = archive(tmp_path, x=random.integers(0, 256, (300, 8, 8), np.uint8), y=y)
    for seed in range(5):
        assert open_data(path, seed=seed).val.values.sum(0)[1:].tolist() == [1, 2]


def test_given_splits_are_left_alone(tmp_path):
    x = clips()[0]
    data = open_data(archive(tmp_path, x_train=x[::2], x_val=x[1::2]))
    assert (len(data.train), len(data.val), data.notes) == (400, 400, [])


def test_past_the_limit_frames_in_order_are_cut_into_stretches(tmp_path, monkeypatch):
    monkeypatch.setattr(holdout, "MOST_COMPARED", 400)
    x, clip = clips(frames=50)
    data = open_data(archive(tmp_path, x=x))
    assert (len(data.train), len(data.val)) == (1600, 400)
    assert not set(clip[data.train.rows]) & set(clip[data.val.rows])
    assert "Only 400 of the 2,000" in data.notes[1]


def test_past_the_limit_only_the_compared_frames_of_shuffled_clips_are_used(tmp_path, monkeypatch):
    monkeypatch.setattr(holdout, "MOST_COMPARED", 400)
    x, clip = clips(frames=50, shuffled=True)
    data = open_data(archive(tmp_path, x=x))
    assert len(data.train) + len(data.val) == 400
    assert not set(clip[data.train.rows]) & set(clip[data.val.rows])
    assert "the rest is left out" in data.notes[1]


def test_past_the_limit_distinct_images_are_split_one_by_one(tmp_path, monkeypatch):
    monkeypatch.setattr(holdout, "MOST_COMPARED", 400)
    x, clip = clips(count=1000, frames=1)
    data = open_data(archive(tmp_path, x=x, y=clip % 2))
    assert data.val.rows.tolist() == plain_split(clip % 2, 0)


def test_a_truncated_image_is_named_while_splitting(tmp_path):
    cut = fill(tmp_path, {"a": 5, "b": 5}) / "b/3.png"
    cut.write_bytes(cut.read_bytes()[:100])
    with pytest.raises(InputError, match=r"b/3\.png"):
        open_data(tmp_path)
