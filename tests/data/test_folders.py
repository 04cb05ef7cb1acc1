import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image

from edgesel.core.errors import InputError
from edgesel.data.dataset import IGNORED
from edgesel.data.reading import open_data
from edgesel.data.stores import FileStore
from tests.data.samples import RAW, fill, names_of, noise, save


@pytest.mark.parametrize("val", ["val", "valid", "Validation"])
def test_a_class_missing_from_val_does_not_shift_labels(tmp_path, val):
    data = open_data(fill(tmp_path, {"train/a": 2, "train/b": 1, "train/c": 1, f"{val}/c": 2, "test/b": 1}))
    assert (data.kind, data.class_names, data.notes) == ("classes", ["a", "b", "c"], [])
    assert [s.labels.tolist() for s in (data.train, data.val, data.test)] == [[0, 0, 1, 2], [2, 2], [1]]


def test_clutter_is_skipped_and_odd_names_are_read(tmp_path):
    decomposed = unicodedata.normalize("NFD", "café noir")
    fill(
        tmp_path,
        {"train/café noir": 1, "train/tea": 1, f"val/{decomposed}": 1, "train/.ipynb_checkpoints": 1},
    )
    save(tmp_path / "train/tea/more/my photo.JPG", noise(99))
    for junk in (".DS_Store", "train/tea/._0.png", "train/tea/Thumbs.db", "train/notes.txt"):
        (tmp_path / junk).write_text("junk")
    data = open_data(tmp_path)
    assert data.class_names == ["café noir", "tea"]
    assert (data.train.labels.tolist(), data.val.labels.tolist()) == ([0, 1, 1], [0])


def test_a_wrapping_folder_is_entered(tmp_path):
    data = open_data(fill(tmp_path, {"set/train/a": 1, "set/train/b": 1, "set/val/b": 1, "__MACOSX/set": 1}))
    assert names_of(data.val, tmp_path) == ["set/val/b/0.png"]


def test_a_class_may_be_called_train(tmp_path):
    assert open_data(fill(tmp_path, {"bus": 3, "train": 3})).class_names == ["bus", "train"]


def test_labels_follow_the_models_names(tmp_path):
    data = open_data(
        fill(tmp_path, {"train/cat": 1, "train/dog": 1, "val/cat": 1}), class_names=["dog", "eel", "cat"]
    )
    assert (data.train.labels.tolist(), data.class_names) == ([2, 0], ["dog", "eel", "cat"])


def test_numbered_folders_sort_as_text_and_say_so(tmp_path):
    data = open_data(fill(tmp_path, {"2": 2, "10": 2}))
    assert data.class_names == ["10", "2"]
    assert "ordered as text" in data.notes[0]


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        ({"a": 3, "b": 3}, {"classes": 1000}, "1000 classes apart, but the data has 2"),
        ({"a": 3, "x": 3}, {"class_names": ["a", "b"]}, "no class named x"),
        ({"train/cat": 1, "train/dog": 1, "val/Cat": 1}, {}, "Cat and cat"),
        ({"train": 1, "val": 1, "valid": 1}, {}, "could be the val split"),
        ({"a": 1, "b": 1}, {}, "Too few images"),
        ({"images": 3, "masks": 2}, {}, r"2\.png has no mask"),
        ({"images": 3, "masks": 3}, {}, "in colour"),
        ({"images": 3, "labels": 3, "annotations": 3}, {}, "Name the masks' folder"),
        ({}, {}, "No images in"),
    ],
)
def test_mistakes_are_named(tmp_path, counts, options, message):
    with pytest.raises(InputError, match=message):
        open_data(fill(tmp_path, counts), **options)


def test_a_made_val_split_is_seeded_and_stratified(tmp_path):
    fill(tmp_path, {"a": 20, "b": 10, "c": 1})
    first, again, other = (open_data(tmp_path, seed=seed) for seed in (0, 0, 1))
    assert np.bincount(first.val.labels).tolist() == [4, 2]
    assert names_of(first.val, tmp_path) == names_of(again.val, tmp_path) != names_of(other.val, tmp_path)
    assert (
        len({*names_of(first.train, tmp_path), *names_of(first.val, tmp_path)}) == len(first.train) + 6 == 31
    )
    assert "may have seen" in first.notes[0]


def test_copies_leave_train_and_val_but_never_test(tmp_path):
    fill(tmp_path, {"train": 1, "val": 1, "test": 1})
    for source, copy in [("val", "train/v"), ("test", "train/t"), ("test", "val/t"), ("test", "test/t")]:
        shutil.copy(tmp_path / source / "0.png", tmp_path / f"{copy}.png")
    data = open_data(tmp_path)
    kept = [names_of(split, tmp_path) for split in (data.train, data.val, data.test)]
    assert kept == [["train/0.png"], ["val/0.png"], ["test/0.png", "test/t.png"]]
    assert "Left out 2 of the train" in data.notes[0]


def test_files_that_differ_in_one_corner_are_not_copies(tmp_path):
    image = noise(0, (100, 100, 3))
    save(tmp_path / "train/0.bmp", image)
    image[0, 0, 0] ^= 1
    save(tmp_path / "val/0.bmp", image)
    assert len(open_data(tmp_path).train) == 1


def test_only_files_of_equal_size_are_read(tmp_path, monkeypatch):
    for name, side in {"train/0": 8, "train/1": 12, "val/0": 16, "val/1": 12}.items():
        save(tmp_path / f"{name}.bmp", noise(int(name.startswith("val")), (side, side)))
    read, fingerprint = [], FileStore.fingerprint
    monkeypatch.setattr(FileStore, "fingerprint", lambda *call: read.append(call[1:]) or fingerprint(*call))
    open_data(tmp_path)
    assert [call for call in read if call[1] > 0] == [(1, 1), (1, 1)]


def test_unlabelled_images_have_their_paths_as_targets(tmp_path):
    data = open_data(fill(tmp_path, {"images/train": 2, "images/val": 1}))
    assert data.kind == "unlabelled"
    assert data.val.targets(np.array([0]), RAW) == [str(tmp_path / "images/val/0.png")]


def test_a_test_split_without_labels_is_left_out(tmp_path):
    data = open_data(fill(tmp_path, {"train/a": 3, "train/b": 3, "test": 2}))
    assert data.test is None
    assert "test split has no labels" in data.notes[0]


def segmentation(root, mask, layout="{split}/{part}"):
    for seed, split in enumerate(("train", "val")):
        save(root / layout.format(split=split, part="images") / "x.jpg", noise(seed))
        save(root / layout.format(split=split, part="masks") / "x.png", mask)
    return root


def stripes(*values):
    return np.resize(np.array(values, np.uint8), (8, 10))


@pytest.mark.parametrize("layout", ["{split}/{part}", "{part}/{split}"])
@pytest.mark.parametrize(
    ("stored", "classes", "read"),
    [
        ((0, 1, 2, 3, 255), 3, (0, 1, 2, IGNORED, IGNORED)),
        ((0, 1, 2, 3, 255), None, (0, 1, 2, 3, IGNORED)),
        ((0, 255, 0, 0, 0), 2, (0, 1, 0, 0, 0)),
        ((0, 255, 0, 0, 0), 1, (0, 1, 0, 0, 0)),
    ],
)
def test_mask_values_become_classes(tmp_path, layout, stored, classes, read):
    data = open_data(segmentation(tmp_path, stripes(*stored), layout), classes=classes)
    assert data.kind == "masks"
    np.testing.assert_array_equal(data.val.targets(np.array([0]), RAW)[0], np.resize(read, (8, 10)))


def test_palette_masks_keep_their_indices_when_resized(tmp_path):
    mask = Image.fromarray(stripes(0, 2))
    mask.putpalette(noise(0, (256, 3)).tobytes())
    masks = open_data(segmentation(tmp_path, mask), classes=3).val.targets(np.array([0]), RAW.at((16, 20)))
    np.testing.assert_array_equal(masks[0], stripes(0, 2).repeat(2, 0).repeat(2, 1))


@pytest.mark.parametrize(
    ("mask", "message"), [(stripes(0, 1, 2, 3, 4), "pixels hold 3, 4"), (stripes(0, 1).T, "Rotate and crop")]
)
def test_masks_that_do_not_fit_are_refused(tmp_path, mask, message):
    with pytest.raises(InputError, match=message):
        open_data(segmentation(tmp_path, mask), classes=3)


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("train/a/up", ".."),
        ("train/a/up", "../.."),
        ("train/a/up", "../../.."),
        ("train/a/here", "."),
        ("train/a/itself", "itself"),
        ("train/a/gone", "nowhere"),
        ("train/a/sibling", "../b"),
        ("train/a/other", "../../val/b"),
        ("train/a/other", "../../val"),
        ("train/alias", "b"),
        ("train/up", ".."),
        ("test", "val"),
        ("itself", "itself"),
    ],
)
def test_links_never_relabel_images(tmp_path, link, target):
    root = fill(tmp_path / "set", {"train/a": 1, "train/b": 2, "val/b": 1})
    (root / link).symlink_to(target)
    data = open_data(root)
    assert names_of(data.train, root) == ["train/a/0.png", "train/b/0.png", "train/b/1.png"]
    assert (data.class_names, data.train.labels.tolist(), data.test) == (["a", "b"], [0, 1, 1], None)
    assert str(root / link) in data.notes[0]


@pytest.mark.parametrize("store", ["elsewhere", "set/raw"])
def test_linked_folders_and_files_are_read(tmp_path, store):
    raw, root = fill(tmp_path / store, {"a": 1, "b": 2, "c": 1}), tmp_path / "set"
    links = {"train/a": "a", "train/b": "b", "val/b/x.png": "c/0.png"}
    for link, target in links.items():
        (root / link).parent.mkdir(parents=True, exist_ok=True)
        (root / link).symlink_to(raw / target)
    (raw / "a/sibling").symlink_to("../b")
    (raw / "a/up").symlink_to("..")
    data = open_data(root)
    assert (data.train.labels.tolist(), names_of(data.val, root)) == ([0, 1, 1], ["val/b/x.png"])


def test_splits_may_share_a_linked_folder_of_masks(tmp_path):
    shutil.rmtree(segmentation(tmp_path, stripes(0, 1)) / "val/masks")
    (tmp_path / "val/masks").symlink_to("../train/masks")
    np.testing.assert_array_equal(open_data(tmp_path).val.targets(np.array([0]), RAW)[0], stripes(0, 1))


@pytest.mark.parametrize("target", ["x.png", "gone.png"])
def test_a_broken_link_to_an_image_is_named(tmp_path, target):
    (fill(tmp_path, {"a": 2, "b": 2}) / "a/x.png").symlink_to(target)
    with pytest.raises(InputError, match=r"Cannot read the image .*x\.png"):
        open_data(tmp_path)


@pytest.mark.parametrize(
    ("counts", "file", "text", "message"),
    [
        ({"images": 3}, "labels.csv", "file,age\nimages/0.png,3", r"labels\.csv seems to hold"),
        ({"train": 2, "val": 2}, "val/_classes.csv", "file, a, b\n1.png, 0, 1", "Pass it as the data"),
        ({"images/train": 2, "images/val": 1}, "labels/train/0.txt", "0 .5 .5 .1 .1", "holds annotations"),
        ({"train/images": 2, "val/images": 1}, "train/labels/0.txt", "0 .5 .5 .1 .1", "holds annotations"),
        ({"images": 3}, "annotations/all.json", '{"images": [{"file_name": "1.png"}]}', "holds annotations"),
        ({"train": 2, "val/a": 1, "val/b": 1}, "notes.md", "", "has a folder for each class"),
    ],
)
def test_labels_beside_images_are_never_dropped_silently(tmp_path, counts, file, text, message):
    (fill(tmp_path, counts) / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(text)
    with pytest.raises(InputError, match=message):
        open_data(tmp_path)
    assert open_data(tmp_path, task="outputs").kind == "unlabelled"
    val = open_data(tmp_path, own_metric=True).val
    assert val.targets(np.array([0]), RAW) == [val.name(0)]


def test_a_file_that_may_hold_labels_gets_a_note(tmp_path):
    (fill(tmp_path, {"train": 2, "val": 1}) / "train/0.xml").write_text("<annotation/>")
    assert "0.xml is not read" in open_data(tmp_path).notes[0]
