"""`make` finds the right Python, and a wheel holds everything."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.standins import script

TOP = Path(__file__).parents[1]
VERSION = (TOP / ".python-version").read_text().strip()


@pytest.fixture
def make(tmp_path):
    """In a checkout where `python3` is another version, and the right name is a shim that fails."""
    for name in ("Makefile", ".python-version", ".ci/venv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(TOP / name, tmp_path / name)
    script(tmp_path / "first/python3", "echo 3.99")
    script(tmp_path / "first" / f"python{VERSION}", "exit 127")
    for tool in ("sh", "tr", "dirname", "rm", "make"):
        (tmp_path / "first" / tool).symlink_to(shutil.which(tool))
    environment = {"HOME": str(tmp_path), "PATH": f"{tmp_path}/first:{tmp_path}/second"}
    return lambda *words: subprocess.run(
        ["make", "venv", *words], cwd=tmp_path, env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    "place", [f"second/python{VERSION}", f".pyenv/versions/{VERSION}.1/bin/python", "own"]
)
def test_make_finds_the_interpreter(make, tmp_path, place):
    script(tmp_path / place, f'[ "$1" = -m ] && set -- "$@" --without-pip\nexec {sys.executable} "$@"')
    assert make(*(["PYTHON=./own"] if place == "own" else [])).returncode == 0
    assert f"version = {VERSION}." in (tmp_path / ".venv/pyvenv.cfg").read_text()


def test_make_says_how_to_get_it(make, tmp_path):
    assert f"uv python install {VERSION}" in make().stderr.splitlines()[0]
    assert f"is not Python {VERSION}" in make("PYTHON=python3").stderr
    assert not (tmp_path / ".venv").exists()


def test_a_stale_environment_is_named_and_kept(make, tmp_path):
    stale = script(tmp_path / ".venv/bin/python", "echo 3.11")
    result = make()
    assert result.returncode and "rm -rf .venv" in result.stderr and stale.exists()


def test_a_wheel_holds_every_file_of_the_package(tmp_path):
    shutil.copytree(TOP / "edgesel", tmp_path / "edgesel", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(TOP / name, tmp_path)
    files = {path.relative_to(tmp_path).as_posix() for path in tmp_path.glob("edgesel/**") if path.is_file()}
    shutil.copytree(TOP / "deploy", tmp_path / "deploy")
    files.add("edgesel/deploy/infer.py")
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("edgesel/")} == files
