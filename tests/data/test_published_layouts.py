"""Data sets as they are downloaded."""

import json

import numpy as np
import pytest
from PIL import Image

from edgesel.core.boxes import COUNTED, CROWD
from edgesel.core.errors import InputError
from edgesel.data.reading import open_data
from tests.drawn_boxes import write

PETS = ["cat", "dog"]


def photo(path, label=0):
    """Noise, with its label as its first pixel."""
    pixels = np.random.default_rng(list(str(path).encode())).integers(256, size=(16, 16, 3), dtype=np.uint8)
    pixels[0, 0] = label
    write(path, pixels)


def assert_labelled(data, **counts):
    assert (data.kind, data.class_names) == ("classes", PETS)
    for name, count in counts.items():
        split = getattr(data, name)
        assert split.labels.tolist() == [split.picture(at).getpixel((0, 0))[0] for at in range(count)]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("Training Images", "Test Images"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train", "test-set"),
        ("pets_train", "pets_test"),
        ("trainset", "holdout"),
    ],
)
def test_splits_by_other_names(tmp_path, train, test):
    for number in range(10):
        for folder in (train, test):
            photo(tmp_path / folder / PETS[number % 2] / f"{number}.png", number % 2)
    assert_labelled(open_data(tmp_path), train=8, val=2, test=10)


def test_classes_that_only_sound_like_splits(tmp_path):
    for number in range(10):
        photo(tmp_path / ("test_tube", "train_station")[number % 2] / f"{number}.png")
    assert open_data(tmp_path).class_names == ["test_tube", "train_station"]


def test_a_split_with_everything_in_one_folder_is_unlabelled(tmp_path):
    for number in range(10):
        photo(tmp_path / "train" / PETS[number % 2] / "images" / f"{number}.png", number % 2)
        photo(tmp_path / "val" / "images" / f"{number}.png")
        photo(tmp_path / "test" / "unknown" / f"{number}.png")
    data = open_data(tmp_path, classes=2)
    assert_labelled(data, train=8, val=2)
    assert data.test is None and "The val split has no labels, and is left out." in data.notes


@pytest.mark.parametrize("cells", [("cat;dog", "1;0", "0;1"), ("label", "cat", "dog")])
def test_a_csv_in_each_split(tmp_path, cells):
    for split, labels in {"train": [0, 1, 0, 1], "valid": [1, 1]}.items():
        for number, label in enumerate(labels):
            photo(tmp_path / split / f"{number}.png", label)
        rows = "".join(f"{number}.png;{cells[1 + label]}\r\n" for number, label in enumerate(labels))
        write(tmp_path / split / "_classes.csv", f"filename;{cells[0]}\r\n{rows}")
    assert_labelled(open_data(tmp_path, classes=2), train=4, val=2)
    write(tmp_path / "valid" / "_classes.csv", f"filename;{cells[0]}\n0.png;{cells[1]}\n7.png;{cells[1]}\n")
    with pytest.raises(InputError, match=r"valid/_classes.csv, line 3: there is no file"):
        open_data(tmp_path, classes=2)


def test_each_splits_csv_may_order_and_capitalise_its_columns_in_its_own_way(tmp_path):
    texts = {
        "train": "file,cat,dog,\n0.png,1,0,\n1.png,0,1,\n",
        "val": "DOG,File,Cat\n0,0.png,1\n1,1.png,0\n",
    }
    for split, text in texts.items():
        write(tmp_path / split / "_classes.csv", text)
        for number in range(2):
            photo(tmp_path / split / f"{number}.png", number)
    assert_labelled(open_data(tmp_path, classes=2), train=2, val=2)


def test_a_csv_of_ids(tmp_path):
    for number in range(10):
        photo(tmp_path / "train_images" / f"{number}.png", number % 2)
        photo(tmp_path / "test_images" / f"{number}.png", 9)
    text = "target,image_id\n" + "".join(f"{number % 2},{number}\n" for number in range(10))
    write(tmp_path / "train.csv", text)
    assert_labelled(open_data(tmp_path / "train.csv", class_names=PETS), train=8, val=2)
    write(tmp_path / "train.csv", text.replace("1,5\n", "1,55\n"))
    with pytest.raises(InputError, match="line 7: there is no file"):
        open_data(tmp_path / "train.csv")
    for split, other in {"train": "left", "test": "right"}.items():
        (tmp_path / f"{split}_images").rename(tmp_path / other)
    with pytest.raises(InputError, match="several ways"):
        open_data(tmp_path / "train.csv")


def test_vocs_masks(tmp_path):
    home = tmp_path / "VOC2012"
    for number in range(7):
        photo(home / "JPEGImages" / f"{number}.jpg")
    for number in range(6):
        write(home / "SegmentationClass" / f"{number}.png", np.full((16, 16), number % 3, np.uint8))
        write(home / "SegmentationObject" / f"{number}.png", np.full((16, 16), 1, np.uint8))
    assert "Left out 1 train images" in open_data(tmp_path, classes=3).notes[0]
    write(home / "ImageSets" / "Segmentation" / "train.txt", "0\n1\n2\n3\n")
    write(home / "ImageSets" / "Segmentation" / "val.txt", "4\n5\n")
    data = open_data(tmp_path, classes=3)
    assert (data.kind, data.val.truth(np.arange(2), None)[:, 0, 0].tolist()) == ("masks", [1, 2])


def test_black_and_white_masks_in_jpeg(tmp_path):
    disc = np.linalg.norm(np.mgrid[-8:8, -8:8], axis=0) < 5
    (tmp_path / "masks").mkdir()
    for number in range(5):
        photo(tmp_path / "images" / f"{number}.png")
        Image.fromarray(255 * disc.astype(np.uint8)).save(tmp_path / "masks" / f"{number}.jpg")
    assert (open_data(tmp_path, classes=1).val.truth(np.arange(1), None) == disc).all()


def test_splits_whose_names_say_nothing_are_not_taken_for_classes(tmp_path):
    for number in range(8):
        photo(tmp_path / ("may", "june")[number // 4] / PETS[number % 2] / f"{number}.png")
    with pytest.raises(InputError, match=r"each hold the classes cat, dog. Name them train"):
        open_data(tmp_path, class_names=PETS)
    assert open_data(tmp_path, class_names=["may", "june"]).class_names == ["may", "june"]


@pytest.mark.parametrize("line", ["{}.png,{}", "{}.png {}"])
def test_a_list_of_files_in_a_folder_that_it_does_not_name(tmp_path, line):
    for number in range(10):
        photo(tmp_path / "train_images" / f"{number}.png", number % 2)
        photo(tmp_path / "test_images" / f"{number}.png", 9)
    write(tmp_path / "train.txt", "\n".join(line.format(number, number % 2) for number in range(10)))
    assert_labelled(open_data(tmp_path / "train.txt", class_names=PETS), train=8, val=2)


def test_a_csv_in_each_split_above_its_images(tmp_path):
    for split in ("train", "val"):
        for number in range(4):
            photo(tmp_path / split / "images" / f"{number}.png", number % 2)
        rows = "".join(f"images/{number}.png,{PETS[number % 2]}\n" for number in range(4))
        write(tmp_path / split / "metadata.csv", f"file_name,label\n{rows}")
    assert_labelled(open_data(tmp_path, classes=2), train=4, val=4)


@pytest.mark.parametrize(
    "pair", [("imgs", "masks"), ("img_dir/train", "ann_dir/train"), ("train/Image", "train/Ground Truth")]
)
def test_images_and_masks_by_other_names(tmp_path, pair):
    for number in range(6):
        photo(tmp_path / pair[0] / f"{number}.png", number % 3)
        write(tmp_path / pair[1] / f"{number}_gt.png", np.full((16, 16), number % 3, np.uint8))
    data = open_data(tmp_path, classes=3)
    assert data.kind == "masks"
    assert data.val.truth(np.arange(1), None)[0, 0, 0] == data.val.picture(0).getpixel((0, 0))[0]


def test_cocos_numbers_as_text(tmp_path):
    for number in range(5):
        photo(tmp_path / f"{number}.png")
    box = {"category_id": "1", "bbox": ["2", "2", "8", "8"]}
    document = {
        "images": [{"id": str(number), "file_name": f"{number}.png"} for number in range(5)],
        "categories": [{"id": "1", "name": "cat"}],
        "annotations": [box | {"image_id": str(at), "iscrowd": flag} for at in range(5) for flag in "01"],
    }
    write(tmp_path / "train.json", json.dumps(document))
    assert open_data(tmp_path / "train.json").val.boxes[0][:, -1].tolist() == [COUNTED, CROWD]
