"""Ultralytics' checkpoints, made here by Ultralytics."""

import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import edgesel
from edgesel.core.errors import InputError
from edgesel.data.pixels import normalise, prepare
from edgesel.graph.network import mismatch
from edgesel.models.sources import load_model
from tests.graph.checks import assert_prunes

NAMES = {0: "it's", 1: "b"}


@torch.no_grad()
def built(ultralytics, name):
    """With statistics under which every layer reaches the outputs."""
    torch.manual_seed(0)
    kind = ultralytics.nn.tasks.ClassificationModel if "cls" in name else ultralytics.nn.tasks.DetectionModel
    model = kind(f"{name}.yaml", nc=len(NAMES), verbose=False)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.fill_(0.3)
    model(torch.randn(8, 3, 64, 96))
    model.names, model.task = NAMES, "classify" if "cls" in name else "detect"
    return model.eval().half().float()


def saved(model, path, key="model"):
    torch.save(
        {"model": None, key: copy.deepcopy(model).half(), "train_args": {"imgsz": 96, "task": model.task}},
        path,
    )
    return path


@pytest.mark.parametrize("name", ["yolov5n", "yolov8n", "yolo11n", "yolo26n", "yolo11n-cls"])
@torch.no_grad()
def test_it_gives_ultralytics_outputs_and_prunes(ultralytics, name, tmp_path):
    model = built(ultralytics, name)
    source, images = load_model(saved(model, tmp_path / "best.pt", "ema")), torch.randn(2, 3, 64, 96)
    assert (source.preprocessing.size, source.class_names) == ((96, 96), list(NAMES.values()))
    ours, theirs = source.module(images), model(images)[0]
    assert mismatch(theirs.split(1, 1), ours.split(1, 1)) < 1e-4
    if name in ("yolov5n", "yolo26n"):  # between them they have every kind of block
        source.module.example_inputs = (images,)
        assert_prunes(source.module)


def test_letterboxing_gives_ultralytics_pixels(ultralytics, tmp_path):
    how = load_model(saved(built(ultralytics, "yolov8n"), tmp_path / "best.pt"), size="64x96").preprocessing
    for shape in [(480, 640), (333, 101), (30, 50), (1000, 1700)]:
        image = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
        theirs = ultralytics.data.augment.LetterBox(how.size)(image=image).transpose(2, 0, 1)
        errors = 255 * normalise(prepare(image, how)[None], how)[0] - theirs
        assert np.abs(errors).max() < 1.01 and abs(errors.mean()) < 0.2


def test_an_exported_classifier_predicts_as_its_checkpoint(ultralytics, shapes, tmp_path):
    model = built(ultralytics, "yolov8n-cls")
    run = edgesel.select(
        saved(model, tmp_path / "best.pt"), method="magnitude", remove="5%", output=tmp_path / "run"
    )
    file = edgesel.export(run, tmp_path / "model.onnx", pick="original").path
    photo = shapes.folder / "val" / "bar" / "0.png"
    (ours,), (theirs,) = (
        ultralytics.YOLO(each).predict(photo, imgsz=96) for each in (file, tmp_path / "best.pt")
    )
    assert ours.names == NAMES
    np.testing.assert_allclose(ours.probs.data, theirs.probs.data, atol=1e-4)


@pytest.fixture(scope="module")
def detector(ultralytics):
    return built(ultralytics, "yolov8n")


@pytest.mark.parametrize(
    ("name", "kind"),
    [("yolo11n-seg", "instance segmentation"), ("yolov8n-pose", "pose"), ("yolo26n-obb", "oriented-box")],
)
def test_other_tasks_are_refused_by_name(ultralytics, name, kind, tmp_path):
    with pytest.raises(InputError, match=f"is an? {kind} model"):
        load_model(saved(ultralytics.YOLO(f"{name}.yaml").model, tmp_path / "best.pt"))


@pytest.mark.parametrize(
    "change",
    [
        lambda yaml, code: yaml.update(nc=code),
        lambda yaml, code: yaml["backbone"][0][3].append([code]),
        lambda yaml, code: yaml["backbone"][0].__setitem__(2, "TorchVision"),
        lambda yaml, code: yaml["backbone"][2].__setitem__(1, 10**6),
    ],
)
def test_only_known_modules_and_values_are_rebuilt(detector, change, tmp_path):
    model = copy.deepcopy(detector)
    change(model.yaml, f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="not among the parts"):
        load_model(saved(model, tmp_path / "best.pt"))
    assert not (tmp_path / "ran").exists()


@torch.no_grad()
def test_activations_are_the_saved_ones_and_an_unknown_one_is_refused(detector, tmp_path):
    model, images = copy.deepcopy(detector), torch.randn(1, 3, 64, 64)
    model.yaml["activation"] = f"open({str(tmp_path / 'ran')!r}, 'w')"
    model.model[1].act, model.model[9].cv1.act = nn.LeakyReLU(0.3), nn.Identity()
    ours = load_model(saved(model, tmp_path / "best.pt")).module(images)
    assert mismatch(model(images)[0].split(1, 1), ours.split(1, 1)) < 1e-4
    assert not (tmp_path / "ran").exists()
    model.model[1].act = nn.Tanh()
    with pytest.raises(InputError, match=r"model.1.act is a .*Tanh, not a SiLU"):
        load_model(saved(model, tmp_path / "best.pt"))


@torch.no_grad()
def test_a_head_keeps_the_widths_that_it_was_saved_with(ultralytics, detector, tmp_path):
    model, conv = copy.deepcopy(detector), ultralytics.nn.modules.Conv
    model.model[-1].cv3[0] = (
        nn.Sequential(conv(64, 80, 3), conv(80, 80, 3), nn.Conv2d(80, 2, 1)).eval().half().float()
    )
    images = torch.randn(1, 3, 64, 64)
    ours = load_model(saved(model, tmp_path / "best.pt")).module(images)
    assert mismatch([model(images)[0][:, 4:]], [ours[:, 4:]]) < 1e-4


def test_loading_looks_up_no_host_and_leaves_pillow_alone(detector, tmp_path):
    program = (
        "import socket, sys; from PIL import Image; from edgesel.models.sources import load_model\n"
        "assert 'ultralytics' not in sys.modules\n"
        "socket.getaddrinfo, before = lambda *host: sys.exit('it looked up a host'), Image.open\n"
        "import os; os.environ.pop('YOLO_OFFLINE'); load_model(sys.argv[1]); assert Image.open is before"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, saved(detector, tmp_path / "best.pt")], capture_output=True
    )
    assert (done.returncode, done.stdout) == (0, b""), done.stderr
