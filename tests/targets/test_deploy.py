import os
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edgesel.core.preprocessing import ModelCard, Preprocessing
from edgesel.data import pixels
from tests.standins import script
from tests.targets.graphs import brightest_channel

TOP = Path(__file__).parents[2]
DEPLOY = TOP / "deploy"
CONTEXTS = {TOP / "Dockerfile": TOP} | dict.fromkeys(sorted(DEPLOY.glob("*/Dockerfile")), DEPLOY)


@pytest.mark.parametrize(
    "steps",
    [
        Preprocessing(size=(12, 20), mean=(0.5,), std=(0.2,)),
        Preprocessing(
            size=(15, 11), mean=(0.5, 0.4, 0.3), std=(0.1, 0.2, 0.3), crop_pct=0.875, interpolation="bicubic"
        ),
    ],
)
def test_the_example_prepares_images_as_edgesel_does(tmp_path, steps):
    source = np.random.default_rng(0).integers(256, size=(37, 50, 3), dtype=np.uint8)
    Image.fromarray(source).save(tmp_path / "photo.png")
    prepared = runpy.run_path(str(DEPLOY / "infer.py"))["prepare"](tmp_path / "photo.png", steps.model_dump())
    np.testing.assert_allclose(
        prepared, pixels.normalise(pixels.prepare(source, steps)[None], steps), atol=1e-5
    )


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
