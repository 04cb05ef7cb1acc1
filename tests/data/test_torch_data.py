import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset, SubsetRandomSampler, TensorDataset

from edgesel.core.errors import InputError
from edgesel.data import torch_data
from edgesel.data.dataset import IGNORED
from edgesel.data.reading import open_data
from tests.data.samples import RAW, noise, pixels_of

X = torch.randn(12, 3, 8, 10, generator=torch.Generator().manual_seed(0))
Y = torch.arange(12) % 2
TRAIN, VAL = TensorDataset(X[:8], Y[:8]), TensorDataset(X[8:], Y[8:])
ALL = np.arange(4)


class Stream(IterableDataset):
    def __iter__(self):
        return zip(X[8:], Y[8:].tolist(), strict=True)


@pytest.mark.parametrize(
    "val",
    [
        VAL,
        TensorDataset(X[8:].double(), Y[8:, None]),
        DataLoader(VAL, batch_size=3, shuffle=True, drop_last=True),
        DataLoader(TensorDataset(X, Y), batch_size=3, sampler=SubsetRandomSampler(range(8, 12))),
        DataLoader(VAL, batch_size=3, collate_fn=lambda items: torch.utils.data.default_collate(items)),
        Stream(),
        DataLoader(Stream(), batch_size=3),
    ],
)
def test_ready_tensors_arrive_as_they_are_or_shrunk_as_by_pillow(val):
    data = open_data({"train": TRAIN, "val": val})
    assert (data.kind, data.from_pictures, data.val.labels.tolist()) == ("classes", False, [0, 1, 0, 1])
    (batch,) = pickle.loads(pickle.dumps(data.val)).inputs(ALL, RAW.at((8, 10)))
    np.testing.assert_array_equal(batch, X[8:].numpy(), strict=True)
    smaller = Image.fromarray(X[8, 0].numpy()).resize((5, 4), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(data.val.inputs(ALL, RAW.at((4, 5)))[0][0, 0], smaller, atol=1e-5)
    assert data.val.picture(0).size == (10, 8)


@pytest.mark.parametrize("wrap", [Image.fromarray, np.asarray, lambda a: torch.tensor(a).permute(2, 0, 1)])
def test_pictures_are_preprocessed(wrap):
    items = [(wrap(noise(seed)), seed % 2) for seed in range(6)]
    data = open_data({"train": items[:4], "val": items[4:]})
    assert data.from_pictures
    np.testing.assert_array_equal(pixels_of(data.val), [noise(4), noise(5)])


@pytest.mark.parametrize("stream", [False, True])
def test_several_inputs(stream):
    items = [((X[n], Y[n : n + 1]), int(Y[n])) for n in range(12)]
    val = DataLoader(items[8:], batch_size=2, sampler=range(4)) if stream else items[8:]
    images, extras = open_data({"train": items[:8], "val": val}).val.inputs(ALL, None)
    np.testing.assert_array_equal(images, X[8:])
    np.testing.assert_array_equal(extras, Y[8:, None].numpy(), strict=True)


def test_a_detectors_targets_are_handed_back():
    items = [(X[n], {"boxes": torch.full((n, 4), n)}) for n in range(12)]
    val = DataLoader(items[8:], batch_size=3, collate_fn=lambda batch: tuple(zip(*batch, strict=True)))
    data = open_data({"train": items[:8], "val": val}, classes=6, own_metric=True)
    assert data.kind == "unlabelled"
    assert [len(target["boxes"]) for target in data.val.targets(ALL, None)] == [8, 9, 10, 11]
    np.testing.assert_array_equal(data.val.inputs(ALL, None)[0], X[8:])


class RandomSegments(Dataset):
    def __len__(self):
        return 10

    def __getitem__(self, index):
        image = torch.randn(3, 8, 10)
        return image, torch.where(image[0] > 1, -100, (image[0] > 0).long())


def test_random_augmentation_agrees_between_image_and_mask_and_spares_the_users_generator():
    before = torch.get_rng_state()
    train = open_data({"train": RandomSegments(), "val": RandomSegments()}, classes=2).train
    first = train.inputs(ALL, None)[0][:, 0]
    np.testing.assert_array_equal(train.targets(ALL, RAW.at((4, 4))), np.where(first > 1, IGNORED, first > 0))
    assert torch.equal(before, torch.get_rng_state())


def test_copies_leave_train():
    assert len(open_data({"train": TensorDataset(X, Y), "val": VAL}).train) == 8


def test_an_endless_stream_is_cut(monkeypatch):
    monkeypatch.setattr(torch_data, "MAX_STREAMED_BYTES", 20_000)
    data = open_data(torch.randn(3, 8, 10) for _ in iter(int, 1))
    assert len(data.train) + len(data.val) == 11
    assert "first 11" in data.notes[0]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"train": TRAIN, "holdout": VAL}, "split called 'holdout'"),
        ({"train": TRAIN, "val": TRAIN}, "Every train image is also in val"),
        ([{"image": X[0]}], "a dict of image"),
        ([X[0], X[1, :, :4]], "Resize them alike"),
        ([], "no examples"),
        (7, "Pass a path"),
    ],
)
def test_mistakes_are_named(data, message):
    with pytest.raises(InputError, match=message):
        open_data(data)
