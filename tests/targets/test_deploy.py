import os
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from PIL import Image

from edgesel.core.preprocessing import ModelCard, Preprocessing
from edgesel.data.images import ImageSplit
from edgesel.data.stores import FileStore
from tests.standins import script
from tests.targets.graphs import brightest_channel, serialise

TOP = Path(__file__).parents[2]
DEPLOY = TOP / "deploy"
CONTEXTS = {TOP / "Dockerfile": TOP} | dict.fromkeys(sorted(DEPLOY.glob("*/Dockerfile")), DEPLOY)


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


@pytest.mark.parametrize("steps", STEPS, ids=str)
def test_the_example_prepares_images_as_edgesel_does(image_forms, steps):
    prepare = runpy.run_path(str(DEPLOY / "infer.py"))["prepare"]
    (expected,) = ImageSplit.of(image_forms).inputs(np.arange(len(image_forms)), steps)
    for row, image in enumerate(expected):
        path = image_forms.name(row)
        np.testing.assert_allclose(prepare(path, steps.model_dump())[0], image, atol=1e-5, err_msg=path)


def test_a_nanos_pillow_prepares_them_alike(image_forms, python36, tmp_path):
    program = (
        "import json, runpy, sys, numpy; prepare = runpy.run_path(sys.argv[1])['prepare']\n"
        "numpy.save('out', numpy.concatenate([prepare(p, json.loads(sys.argv[2])) for p in sys.argv[3:]]))"
    )
    steps, rows = STEPS[-1], np.arange(len(image_forms))
    arguments = [DEPLOY / "infer.py", steps.model_dump_json(), *map(image_forms.name, rows)]
    subprocess.run([python36, "-c", program, *arguments], cwd=tmp_path, check=True)
    (expected,) = ImageSplit.of(image_forms).inputs(rows, steps)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, atol=0.1)  # JPEG decoders differ


def scorer(ending, channels, **card):
    """Its logits are the first few of red, green and blue, from -2 for none to 2 for full."""
    steps = Preprocessing(size=(8, 8), mean=(0.5,) * 3, std=(0.25,) * 3)
    nodes = [helper.make_node("Conv", ["image", "pick"], ["maps"])]
    if card.get("task") != "masks":
        nodes.append(helper.make_node("ReduceMean", ["maps"], ["means"], axes=[2, 3], keepdims=0))
    nodes.append(helper.make_node(ending, nodes[-1].output, ["scores"]))
    pick = np.eye(channels, 3, dtype=np.float32)[..., None, None]
    return serialise(nodes, {"pick": pick}, (1, 3, 8, 8), card=ModelCard(preprocessing=steps, **card))


VERDICTS, RGB = {"class_names": ["ok", "reject"]}, {"class_names": ["r", "g", "b"]}


@pytest.mark.parametrize(
    ("model", "answers"),
    [
        (scorer("Sigmoid", 1, task="classes", threshold=0.5, **VERDICTS), ["ok", "reject"]),
        (scorer("Identity", 1, task="classes", threshold=0, **VERDICTS), ["ok", "reject"]),
        (scorer("Sigmoid", 1, **VERDICTS), ["ok", "reject"]),
        (scorer("Identity", 1, **VERDICTS), ["ok", "reject"]),
        (scorer("Sigmoid", 3, task="multilabel", threshold=0.5, **RGB), ["b", "r\tg"]),
        (scorer("Identity", 2, task="regression", **RGB), ["r=-2\tg=-2", "r=0.196078\tg=2"]),
        (scorer("Identity", 2, task="outputs"), ["-2\t-2", "0.196078\t2"]),
        (scorer("Identity", 3, task="masks", **RGB), ["b=100.0%", "g=100.0%"]),
        (scorer("Sigmoid", 1, task="masks", threshold=0.5, **VERDICTS), ["ok=100.0%", "reject=100.0%"]),
    ],
    ids=["sigmoid", "logit", "old sigmoid", "old logit", "labels", "values", "outputs", "masks", "one mask"],
)
def test_the_example_answers_as_the_task_asks(tmp_path, python36, model, answers):
    (tmp_path / "m.onnx").write_bytes(model)
    Image.new("RGB", (8, 8), (0, 0, 255)).save(tmp_path / "a.png")
    Image.new("RGB", (8, 8), (140, 255, 0)).save(tmp_path / "b.png")  # its first logit is between 0 and 0.5
    command = [python36, DEPLOY / "infer.py", "m.onnx", "a.png", "b.png"]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert printed == "a.png\t{}\nb.png\t{}\n".format(*answers)


def test_the_example_runs_on_a_nanos_python(tmp_path, python36):
    steps = Preprocessing(size=(8, 8), mean=(0, 0, 0), std=(1, 1, 1))
    (tmp_path / "m.onnx").write_bytes(
        brightest_channel(ModelCard(preprocessing=steps, class_names=list("rgb")))
    )
    Image.new("RGB", (30, 20), "green").save(tmp_path / "leaf.jpg")
    command = [python36, DEPLOY / "infer.py", "m.onnx", "leaf.jpg"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "leaf.jpg\tg\n"


def test_dockerfiles_pass_the_linter(hadolint):
    linted = subprocess.run([hadolint, *CONTEXTS], capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout


@pytest.mark.parametrize("dockerfile", CONTEXTS, ids=lambda path: path.parent.name)
def test_dockerfiles_copy_what_exists_and_drop_root(dockerfile):
    text, context = dockerfile.read_text(), CONTEXTS[dockerfile]
    sources = [name for line in re.findall("^COPY (.+) ", text, re.MULTILINE) for name in line.split()]
    assert sources and all((context / name).exists() for name in sources)
    assert int(re.findall(r"^USER (\d+)", text, re.MULTILINE)[-1]) > 0
    if context == TOP:
        assert {f"!{name}" for name in sources} <= set((TOP / ".dockerignore").read_text().split())


def test_the_light_install_follows_the_full_one():
    light = {line for line in (DEPLOY / "bench-requirements.txt").read_text().splitlines() if line[0] != "#"}
    assert light < set(tomllib.loads((TOP / "pyproject.toml").read_text())["project"]["dependencies"])


def test_a_32_bit_pi_is_refused_before_anything_is_installed(tmp_path):
    script(tmp_path / "bin/python3", f'exec {sys.executable} -c "import sys; sys.maxsize = 2**31 - 1; $2"')
    environment = {"HOME": str(tmp_path), "PATH": f"{tmp_path}/bin:{os.defpath}"}
    result = subprocess.run(
        [DEPLOY / "raspberry-pi/setup.sh"], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 1 and "64-bit Raspberry Pi OS" in result.stderr
    assert not (tmp_path / ".edgesel").exists()
