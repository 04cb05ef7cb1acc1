"""deploy/infer.py: it prepares images as the host does, and answers alike on every board."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from PIL import Image

from deploy import infer
from edgesel.core.preprocessing import FileInterface, ModelCard, Preprocessing
from edgesel.data import pixels
from edgesel.data.images import ImageSplit
from edgesel.data.stores import FileStore
from edgesel.data.warping import frames_of
from edgesel.measures.detections import LEAST_SCORE, detections
from edgesel.onnx_io.interface import restore_interface
from tests.targets.graphs import serialise

DEPLOY = Path(infer.__file__).parent

COLOURS = {"mean": (0.5, 0.4, 0.3), "std": (0.1, 0.2, 0.3)}
STEPS = [
    Preprocessing(size=(16, 16), **COLOURS, crop_pct=0.84, crop_mode="center", crop_rounds_down=True),
    Preprocessing(size=(16, 24), **COLOURS, crop_mode="letterbox", interpolation="linear"),
    Preprocessing(size=(12, 20), mean=(0.5,), std=(0.2,)),
    Preprocessing(size=(12, 20), mean=(0.5,), std=(0.2,), crop_mode="border", interpolation="nearest"),
    Preprocessing(size=(15, 11), **COLOURS, crop_pct=0.875, interpolation="bicubic"),
    Preprocessing(size=(15, 11), **COLOURS, crop_pct=0.875, crop_mode="center"),
    Preprocessing(size=(16, 16), **COLOURS, crop_mode="center", bgr=True),
    Preprocessing(size=(16, 16), **COLOURS, crop_pct=1.15, crop_mode="center"),
    Preprocessing(size=(16, 16), **COLOURS, crop_pct=0.9, crop_mode="squash", interpolation="lanczos"),
    Preprocessing(size=(16, 16), **COLOURS, crop_pct=0.9, crop_mode="border", bgr=True),
]


@pytest.fixture(scope="module")
def image_forms(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("forms"), np.random.default_rng(0)
    rgba = Image.fromarray(random.integers(256, size=(37, 50, 4), dtype=np.uint8))
    rgb, turned = rgba.convert("RGB"), Image.Exif()
    turned[0x0112] = 6
    for mode in ("1", "L", "LA", "RGB", "RGBA"):
        rgba.convert(mode).save(folder / f"{mode}.png")
    Image.fromarray(random.integers(2**16, size=(50, 37), dtype=np.uint16)).save(folder / "deep.png")
    rgb.quantize(8).save(folder / "palette.png", transparency=bytes(range(0, 240, 30)))
    rgb.convert("CMYK").save(folder / "print.jpg")
    rgb.save(folder / "turned.jpg", exif=turned, subsampling=0)
    for suffix in ("jpg", "bmp"):
        rgb.resize((1300, 950), Image.Resampling.NEAREST).save(folder / f"large.{suffix}")
    return FileStore(folder, sorted(os.listdir(folder)))


def exported(nodes, weights, steps, **card) -> bytes:
    card = ModelCard(preprocessing=steps, **card)
    shape = (1, steps.channels, *steps.size)
    model = onnx.shape_inference.infer_shapes(
        onnx.load_from_string(serialise(nodes, weights, shape, card=card))
    )
    restore_interface(model)
    return model.SerializeToString()


def mirror(steps, **card) -> infer.Model:
    """Its output is what the network inside the file is given."""
    nodes = [helper.make_node("Identity", ["image"], ["scores"])]
    return infer.Model(onnxruntime.InferenceSession(exported(nodes, {}, steps, **{"task": "outputs"} | card)))


def levels_apart(found, expected, steps):
    return np.abs(found - expected) * 255 * np.reshape(steps.std, (-1, 1, 1))


@pytest.mark.parametrize("steps", STEPS, ids=str)
@pytest.mark.parametrize("form", ["float", "rgb", "bgr", "channels last"])
def test_the_board_prepares_images_as_the_host_does(image_forms, steps, form):
    """From files, Pillow's images and frames, for each form of input that a file can have."""
    file = FileInterface(input="x", outputs=["y"], channels_last=True)
    model = mirror(steps, **({"file": file} if " " in form else {"input": form}))
    split = ImageSplit.of(image_forms)
    rows = [row for row in range(len(split)) if form == "float" or "large" not in split.name(row)]
    for row, expected in zip(rows, split.inputs(np.array(rows), steps)[0], strict=True):
        path = split.name(row)
        np.testing.assert_allclose(model(path), expected, atol=1e-5, err_msg=path)
        place = model.prepare(path)[1]
        assert place.size == pixels.upright_size(path)
        if "large" in path:
            continue
        image = pixels.decode(path)
        frame = np.atleast_3d(pixels.eight_bit(image))[..., ::-1]
        np.testing.assert_allclose(model(image), expected, atol=1e-5, err_msg=path)
        assert levels_apart(model(frame), expected, steps).max() < (1e-3 if steps.antialiased else 1.001)
        corners = place.left, place.top, place.left + place.width, place.top + place.height
        assert corners == pixels.placement(*place.size, steps)


@pytest.fixture(scope="module")
def scene():
    """A BGR frame with detail at every scale, down to stripes that alias."""
    random = np.random.default_rng(0)
    octaves = (random.normal(0, 40 / n**0.4, (9 * n, 16 * n, 3)) for n in (1, 2, 5, 10, 20, 80))
    stripes = 8 * np.sin(np.arange(1280) * 1.9)[:, None]
    return (
        (128 + stripes + sum(cv2.resize(each, (1280, 720)) for each in octaves)).clip(0, 255).astype(np.uint8)
    )


@pytest.mark.parametrize("steps", STEPS, ids=str)
@pytest.mark.parametrize("times", [2, 14])
def test_large_frames_are_antialiased_like_the_hosts(scene, steps, times, monkeypatch):
    steps = steps.at((steps.size[0] * times, steps.size[1] * times))
    model = mirror(steps, input="bgr")
    for frame in (scene, scene[:719, 100:531]):
        expected = pixels.normalise(pixels.prepare(frame[..., ::-1], steps)[None], steps)[0]
        apart = levels_apart(model(frame), expected, steps).mean()
        plain = mirror(steps.model_copy(update={"interpolation": "linear"}))
        assert apart < (
            levels_apart(plain(frame), expected, steps).mean() * 0.6 if steps.antialiased else 0.3
        )
    monkeypatch.setattr(infer, "opencv", lambda: None)
    np.testing.assert_allclose(model(frame), expected, atol=1e-5)


@pytest.mark.parametrize("steps", STEPS, ids=str)
def test_a_mask_comes_back_to_the_frames_pixels(steps):
    truth = np.kron(np.arange(6, dtype=np.uint8).reshape(2, 3), np.ones((90, 110), np.uint8))
    seen = np.asarray(pixels.fit(Image.fromarray(truth), steps, "nearest"))
    model = mirror(steps, task="masks")
    mask = model.decode(np.float32(seen == np.arange(6)[:, None, None]), model.prepare(truth)[1])
    left, top, right, bottom = pixels.placement(330, 180, steps)
    share = min(1, steps.size[1] / (right - left)) * min(1, steps.size[0] / (bottom - top))
    assert (mask != 255).mean() == pytest.approx(share, abs=0.02)
    assert (mask == truth)[mask != 255].mean() > 0.85


def test_boxes_are_those_that_the_host_scores():
    random, steps = np.random.default_rng(0), STEPS[1]
    output = np.float32(np.vstack([random.uniform(6, 12, (4, 400)), random.random((3, 400)) ** 9]))
    model = mirror(steps, task="boxes")
    model.min_score = LEAST_SCORE
    boxes = model.decode(output, model.prepare(np.zeros((300, 640), np.uint8))[1])
    (expected,) = detections(output[None], frames_of(np.array([[640, 300]]), steps))
    expected = expected[expected[:, 4] >= 0]
    np.testing.assert_allclose([box[1:3] for box in boxes], expected[:, 4:])
    np.testing.assert_allclose(
        [box[3:] for box in boxes], expected[:, :4].clip(0, 1) * ((640, 300) * 2), atol=0.01
    )


def scorer(ending, channels, **card):
    """Its logits are the first few of red, green and blue, from -2 for none to 2 for full."""
    steps = Preprocessing(size=(8, 8), mean=(0.5,) * 3, std=(0.25,) * 3)
    nodes = [helper.make_node("Conv", ["image", "pick"], ["maps"])]
    weights = {"pick": np.eye(channels, 3, dtype=np.float32)[..., None, None]}
    if card.get("task") != "masks":
        nodes.append(helper.make_node("ReduceMean", ["maps"], ["means"], axes=[2, 3], keepdims=0))
    nodes.append(helper.make_node(ending, nodes[-1].output, ["scores"]))
    if card.get("task") == "boxes":  # one box, with those scores
        weights |= {"box": np.float32([[4, 2, 4, 2]]), "last": np.array([2])}
        nodes[-1].output[0] = "classes"
        nodes.append(helper.make_node("Concat", ["box", "classes"], ["row"], axis=1))
        nodes.append(helper.make_node("Unsqueeze", ["row", "last"], ["scores"]))
    return exported(nodes, weights, steps, **card)


VERDICTS, RGB = {"class_names": ["ok", "reject"]}, {"class_names": ["r", "g", "b"]}
CORNERS = "0.250\t0.125\t0.750\t0.375"
ANSWERS = {
    "classes": (scorer("Identity", 3, task="classes", input="bgr", **RGB), "b", "g"),
    "old classes": (scorer("Identity", 3, **RGB), "b", "g"),
    "sigmoid": (scorer("Sigmoid", 1, task="classes", threshold=0.5, **VERDICTS), "ok", "reject"),
    "logit": (scorer("Identity", 1, task="classes", threshold=0, **VERDICTS), "ok", "reject"),
    "old sigmoid": (scorer("Sigmoid", 1, **VERDICTS), "ok", "reject"),
    "old logit": (scorer("Identity", 1, input="rgb", **VERDICTS), "ok", "reject"),
    "labels": (scorer("Sigmoid", 3, task="multilabel", threshold=0.5, **RGB), "b", "r\tg"),
    "values": (scorer("Identity", 2, task="regression", **RGB), "r=-2\tg=-2", "r=0.196\tg=2"),
    "outputs": (scorer("Identity", 2, task="outputs"), "-2\t-2", "0.196\t2"),
    "masks": (scorer("Identity", 3, task="masks", input="rgb", **RGB), "b=100.0%", "g=100.0%"),
    "one mask": (scorer("Sigmoid", 1, task="masks", threshold=0.5, **VERDICTS), "ok=100.0%", "reject=100.0%"),
    "boxes": (scorer("Sigmoid", 1, task="boxes", input="bgr", **RGB), None, f"r\t0.549\t{CORNERS}"),
}
# One process for all tasks, because an emulated one is slow to start.
EVERY_TASK = """
import json, sys, numpy
sys.path.insert(0, sys.argv[1])
import infer
for name in sys.argv[2:]:
    infer.main(name, "a.png", "b.png")
    model, frame = infer.Model(name, threads=1), numpy.full((360, 480, 3), (0, 255, 140), numpy.uint8)
    assert infer.describe(model, frame) == infer.describe(model, "b.png"), name
model = infer.Model("mirror.onnx")
numpy.save("seen", [model(path) for path in json.load(open("forms.json"))])
"""


def assert_every_task_is_answered(python, folder, image_forms):
    for name, (model, *_) in ANSWERS.items():
        (folder / name).write_bytes(model)
    Image.new("RGB", (8, 8), (0, 0, 255)).save(folder / "a.png")
    Image.new("RGB", (8, 8), (140, 255, 0)).save(folder / "b.png")  # its first logit is between 0 and 0.5
    steps, rows = STEPS[-1], np.arange(len(image_forms))
    nodes = [helper.make_node("Identity", ["image"], ["scores"])]
    (folder / "mirror.onnx").write_bytes(exported(nodes, {}, steps, task="outputs", input="rgb"))
    (folder / "forms.json").write_text(json.dumps([image_forms.name(row) for row in rows]))

    printed = subprocess.check_output([python, "-c", EVERY_TASK, DEPLOY, *ANSWERS], cwd=folder, text=True)
    lines = (pair for _, *answers in ANSWERS.values() for pair in zip("ab", answers, strict=True))
    printed = re.sub(r"(\.\d{3})\d+", r"\1", printed)  # the last digits depend on the processor
    assert printed.splitlines() == [f"{photo}.png\t{answer}" for photo, answer in lines if answer]
    (expected,) = ImageSplit.of(image_forms).inputs(rows, steps)
    np.testing.assert_allclose(np.load(folder / "seen.npy"), expected, atol=0.1)  # JPEG decoders differ


def test_every_task_on_a_nanos_python(python36, tmp_path, image_forms):
    assert_every_task_is_answered(python36, tmp_path, image_forms)


@pytest.mark.parametrize("emulated_pi", ["pi4"], indirect=True)
def test_every_task_on_aarch64(emulated_pi, tmp_path, image_forms):
    assert_every_task_is_answered(emulated_pi, tmp_path, image_forms)


def test_answers_hold_chances_and_the_frames_pixels():
    def answer(task):
        frame = np.full((720, 1280, 3), (0, 255, 140), np.uint8)
        return infer.Model(onnxruntime.InferenceSession(ANSWERS[task][0]))(frame)

    assert answer("classes") == ("g", 1, pytest.approx(0.845, abs=1e-3))
    assert answer("logit") == ("reject", 1, pytest.approx(0.549, abs=1e-3))
    assert answer("values") == pytest.approx({"r": 0.196, "g": 2}, abs=1e-3)
    assert answer("masks").shape == (720, 1280)
    assert answer("boxes")[0][3:] == (320, 90, 960, 270)


@pytest.mark.parametrize(
    ("frame", "message"),
    [(None, "camera"), (np.zeros((8, 8, 3)), "uint8"), (np.zeros((3, 8, 8), np.uint8), "height, width")],
)
def test_a_bad_frame_is_refused(frame, message):
    with pytest.raises(ValueError, match=message):
        mirror(STEPS[0])(frame)


def test_the_command_line_names_a_file_that_it_cannot_read(tmp_path):
    (tmp_path / "m.onnx").write_bytes(ANSWERS["classes"][0])
    Image.new("RGB", (30, 20), "green").save(tmp_path / "leaf.jpg")
    command = [sys.executable, DEPLOY / "infer.py", "m.onnx", "leaf.jpg", "lost.jpg"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("leaf.jpg\tg\n", 1) and "Cannot use lost.jpg" in done.stderr


@pytest.mark.parametrize(("task", "said"), [("classes", "g 0.8"), ("masks", "g"), ("boxes", "r 0.5")])
def test_the_camera_example_annotates_a_video(tmp_path, task, said):
    (tmp_path / "m.onnx").write_bytes(ANSWERS[task][0])
    writer = cv2.VideoWriter(str(tmp_path / "in.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 10, (64, 48))
    for _ in range(3):
        writer.write(np.full((48, 64, 3), (0, 255, 140), np.uint8))
    writer.release()
    command = [sys.executable, DEPLOY / "camera.py", "m.onnx", "in.avi", "--save", "out.avi"]
    lines = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    assert [line.split("\t")[2][: len(said)] for line in lines] == [said] * 3
    assert cv2.VideoCapture(str(tmp_path / "out.avi")).read()[1].std((0, 1)).max() > 5 or task == "masks"
