"""The containers and set-up scripts."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.standins import script

TOP = Path(__file__).parents[2]
DEPLOY = TOP / "deploy"
CONTEXTS = {TOP / "Dockerfile": TOP} | dict.fromkeys(sorted(DEPLOY.glob("*/Dockerfile")), DEPLOY)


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


@pytest.mark.parametrize(
    ("words", "installs", "ending"),
    [
        (["raspberry-pi/setup.sh"], "!=1.21.0 Pillow", "Ready: onnxruntime"),
        (["jetson/setup.sh", "onnxruntime_gpu-1.whl"], "onnxruntime_gpu-1.whl", "no onnxruntime with CUDA"),
    ],
)
def test_a_set_up_script_installs_into_its_own_environment_and_checks_it(tmp_path, words, installs, ending):
    """pip only notes what it is asked for. The onnxruntime that is checked is ours, which has no CUDA."""
    script(tmp_path / "python", f'[ "$1" = -m ] || exec {sys.executable} "$@"\necho "$@" >> "$HOME/pip.log"')
    making = 'for last; do :; done; mkdir -p "$last/bin"; cp "$HOME/python" "$last/bin"'
    script(tmp_path / "bin/python3", f'[ "$1" = -m ] || exec {sys.executable} "$@"\n{making}')
    environment = {"HOME": str(tmp_path), "PATH": f"{tmp_path}/bin:{os.defpath}"}
    result = subprocess.run(["sh", *words], cwd=DEPLOY, env=environment, capture_output=True, text=True)
    assert installs in (tmp_path / "pip.log").read_text() and (tmp_path / ".edgesel/venv").exists()
    assert ending in result.stdout + result.stderr and result.returncode == ("CUDA" in ending)


def test_a_windows_checkout_keeps_the_scripts_line_ends(tmp_path):
    shutil.copytree(DEPLOY, tmp_path / "deploy")
    for words in (["init"], ["add", "."], ["checkout-index", "--all", "--prefix=windows/"]):
        git = ["git", "-c", "core.autocrlf=true", *words]
        subprocess.run(git, cwd=tmp_path, check=True, capture_output=True)
    assert b"\r" in (tmp_path / "windows/deploy/infer.py").read_bytes()
    assert [b"\r" in path.read_bytes() for path in tmp_path.glob("windows/**/*.sh")] == [False, False]
