"""One set of boxes, written in each format and in the ways that people write it."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from edgesel.core.boxes import box_table
from edgesel.core.errors import InputError
from edgesel.data.pixels import decode, upright_size
from edgesel.data.reading import open_data
from tests.drawn_boxes import HEIGHT, NAMES, WIDTH, draw, write, write_yolo, yolo_lines

SPLITS = {"train": draw(8, 0), "val": draw(8, 1)}


def opened(path, names=NAMES, **more):
    return open_data(path, class_names=names, classes=6, may_detect=True, **more)


def assert_read(data):
    assert (data.kind, data.class_names) == ("boxes", NAMES)
    for name, (_, boxes) in SPLITS.items():
        expected = box_table(boxes) / [WIDTH, HEIGHT, WIDTH, HEIGHT, 1, 1]
        np.testing.assert_allclose(getattr(data, name).truth(np.arange(8), None), expected, atol=1e-6)


def examples():
    for split, pairs in SPLITS.items():
        for number, (image, boxes) in enumerate(zip(*pairs, strict=True)):
            yield split, f"{number:03}", image, boxes


def coco(split, first=()):
    boxes = [(image, row) for image, rows in enumerate(SPLITS[split][1]) for row in rows.tolist()]
    return json.dumps(
        {
            "images": [
                {"id": n, "file_name": f"{n:03}.png", "width": WIDTH, "height": HEIGHT} for n in range(8)
            ],
            "categories": [*first, {"id": 7, "name": "square"}, {"id": 3, "name": "disc"}],
            "annotations": [
                {"image_id": image, "category_id": 3 + 4 * int(label), "bbox": [x, y, right - x, bottom - y]}
                for image, (x, y, right, bottom, label, _) in boxes
            ],
        }
    )


def voc(boxes, scale=1):
    objects = "".join(
        f"<object><name>{NAMES[int(row[4])]}</name><bndbox>"
        + "".join(
            f"<{key}>{scale * x}</{key}>"
            for key, x in zip(("xmin", "ymin", "xmax", "ymax"), row, strict=False)
        )
        + "</bndbox></object>"
        for row in boxes.tolist()
    )
    size = f"<size><width>{scale * WIDTH}</width><height>{scale * HEIGHT}</height></size>"
    return f"<annotation>{size}{objects}</annotation>"


@pytest.fixture
def yolo(tmp_path):
    return write_yolo(tmp_path / "set", train=8, val=8)


@pytest.mark.parametrize(
    "text",
    [
        "\ufefftrain: images\\train\r\nval: [images/val]\r\nnc: 2\r\nnames: ['disc', 'square']\r\ntest:\r\n",
        "path: /content/gone\ntrain: images/train\nval: images/val\nnames:\n  1: square\n  0: disc\n",
        "path: ../set/images\ntrain: train\nvalid: val\ntest: val\nnc: 2\ndownload: |\n  raise SystemExit\n",
        "train: set/images/train\nval: set/images/val\nnames: [Disc, SQUARE]\n",
        "train: train.txt\nval: images/val\ntest: ../test/images\nnames: [disc, square]\n",
    ],
)
def test_a_yaml_as_people_write_it(yolo, text):
    write(yolo, text)
    write(yolo.parent / "train.txt", "".join(f"./images/train/{n:03}.png\r\n" for n in range(8)) + "\n")
    for data in (opened(yolo), opened(yolo.parent), opened(yolo.parents[1])):
        assert_read(data)
        assert data.test is None


def test_label_files_as_people_write_them(yolo):
    labels = yolo.parent / "labels" / "train"
    (labels / "007.txt").unlink()
    write(
        labels / "000.txt",
        "\ufeff" + yolo_lines(SPLITS["train"][1][0]).replace(" ", "\t").replace("\n", " \r\n\r\n"),
    )
    write(labels / "001.txt", 2 * yolo_lines(SPLITS["train"][1][1]))
    outlines = SPLITS["train"][1][2] / [WIDTH, HEIGHT, WIDTH, HEIGHT, 1, 1]
    write(
        labels / "002.txt",
        "\n".join(f"{c} {x} {y} {r} {y} {r} {b}" for x, y, r, b, c, _ in outlines.tolist()),
    )
    write(labels / "classes.txt", "disc\nsquare\n")
    assert_read(opened(yolo))
    yolo.unlink()
    assert_read(opened(yolo.parent))


@pytest.mark.parametrize("form", ["yolo", "coco", "voc"])
def test_roboflows_exports(tmp_path, form):
    for split, stem, image, boxes in examples():
        folder = tmp_path / split.replace("val", "valid")
        write(folder / ("images" if form == "yolo" else "") / f"{stem}.png", image)
        name, text = {
            "yolo": (f"labels/{stem}.txt", yolo_lines(boxes)),
            "coco": ("_annotations.coco.json", coco(split, [{"id": 0, "name": "shapes"}])),
            "voc": (f"{stem}.xml", voc(boxes)),
        }[form]
        write(folder / name, text)
    if form == "yolo":
        write(
            tmp_path / "data.yaml", f"train: ../train/images\nval: ../valid/images\nnc: 2\nnames: {NAMES}\n"
        )
    assert_read(opened(tmp_path))
    assert_read(opened(tmp_path, names=None))


def test_cocos_own_layout(tmp_path):
    for split, stem, image, _ in examples():
        write(tmp_path / f"{split}2017" / f"{stem}.png", image)
        for kind in ("instances", "person_keypoints"):
            write(tmp_path / "annotations" / f"{kind}_{split}2017.json", coco(split))
    assert_read(opened(tmp_path))
    alone = opened(tmp_path / "annotations" / "instances_val2017.json")
    assert len(alone.train) + len(alone.val) == 8 and "val2017" in alone.train.name(0)
    write(tmp_path / "annotations" / "instances_train2017.json", coco("train")[:100])
    with pytest.raises(InputError, match=r"train2017.json is empty or cut short"):
        opened(tmp_path)


def test_vocs_own_layout_with_images_that_were_shrunk_since(tmp_path):
    for split, stem, image, boxes in examples():
        write(tmp_path / "JPEGImages" / f"{split}{stem}.png", image)
        write(tmp_path / "Annotations" / f"{split}{stem}.xml", voc(boxes, scale=2))
        write(tmp_path / "ImageSets" / "Main" / f"{split}.txt", "".join(f"{split}{n:03}\n" for n in range(8)))
    assert_read(opened(tmp_path))
    write(tmp_path / "Annotations" / "val003.xml", "<annotation>\n<object></annotation>")
    with pytest.raises(InputError, match=r"val003.xml .*line 2"):
        opened(tmp_path)


def test_classes_are_matched_by_name(yolo):
    swapped = opened(yolo, names=["Square", "Disc"]).val.truth(np.arange(7), None)
    assert (swapped[..., 4] == 1 - box_table(SPLITS["val"][1][:7])[..., 4]).all()
    with pytest.raises(InputError, match="no class named square"):
        opened(yolo, names=["disc", "ring"])
    write(yolo, "train: images/train\nval: images/val\nnames: [no, on]")
    assert opened(yolo, names=None).class_names == ["no", "on"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 32 24 10 10", "shares of the image"),
        ("2 0.5 0.5 0.1 0.1", "2 is not the number of a class, 0 to 1"),
        ("0 0.5 0.5 0.1 0.1 0.9", "it has 6 numbers"),
        ("disc 0.5 0.5 0.1 0.1", "is not numbers"),
        ("0 0,5 0,5 0,1 0,1", "is not numbers"),
        ("0 nan 0.5 0.1 0.1", "shares of the image"),
    ],
)
def test_a_bad_label_is_named_with_its_line(yolo, line, cause):
    write(yolo.parent / "labels" / "val" / "002.txt", f"0 0.5 0.5 0.1 0.1\n\n{line}\n")
    with pytest.raises(InputError, match=rf"val/002.txt, line 3: .*{cause}"):
        opened(yolo)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("train: images/train\nnames: [disc\nval: x", "data.yaml, line 3"),
        ("train: images/tarin\nval: images/val", "images/tarin, which does not exist"),
        ("train: images/train\nnc: 3\nnames: [disc, square]", "nc: 3, but has 2 names"),
        ("- a list", "names no images"),
    ],
)
def test_a_bad_yaml_is_explained(yolo, text, cause):
    write(yolo, text)
    with pytest.raises(InputError, match=cause):
        opened(yolo)


def test_lost_labels_are_not_taken_for_empty_images(yolo):
    for file in (yolo.parent / "labels" / "val").iterdir():
        write(file, "")
    with pytest.raises(InputError, match="val split hold no boxes"):
        opened(yolo)
    shutil.rmtree(yolo.parent / "labels")
    with pytest.raises(InputError, match="have no label files"):
        opened(yolo)


def test_a_folder_of_several_data_sets_is_not_mixed(yolo):
    shutil.copytree(yolo.parent, yolo.parents[1] / "other")
    with pytest.raises(InputError, match="holds whole data sets"):
        opened(yolo.parents[1])


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("turn", [1, 3, 6])
def test_an_images_size_is_that_of_its_upright_pixels(tmp_path, suffix, turn):
    exif, path = Image.Exif(), str(tmp_path / f"a.{suffix}")
    exif[0x0112] = turn
    Image.new("RGB", (30, 20)).save(path, exif=exif)
    assert upright_size(path) == decode(path).size == ((20, 30) if turn == 6 else (30, 20))


def test_damaged_exif_is_no_obstacle(tmp_path):
    Image.new("RGB", (30, 20)).save(tmp_path / "a.jpg", exif=b"Exif\0\0garbagegarbage")
    assert upright_size(str(tmp_path / "a.jpg")) == (30, 20)


def test_a_metric_gets_the_paths(yolo):
    write(yolo, yolo.read_text() + "kpt_shape: [17, 3]")
    data = opened(yolo, own_metric=True)
    assert data.kind == "unlabelled" and data.val.targets(np.arange(1), None)[0].endswith("val/000.png")


def test_an_image_that_was_turned_after_labelling_is_refused(tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(SPLITS["val"][0][0]).save(tmp_path / "a.jpg", exif=turned)
    write(tmp_path / "a.xml", voc(SPLITS["val"][1][0]))
    with pytest.raises(InputError, match="64 wide and 48 high, but upright it is 48 and 64"):
        opened(tmp_path)
