"""What new users get wrong. Each ends in one message with the cause and the cure, and no run."""

import shutil

import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import load_file, save_file

from edgesel.cli.main import main

SOURCES = """
import torch
from torch import nn

class Branching(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(3, 8, 3), nn.Conv2d(8, 3, 3))
    def forward(self, x):
        y = super().forward(x).mean((2, 3))
        return y if y.sum() > 0 else -y

class Unexportable(Branching):
    def forward(self, x):
        return torch.special.bessel_j0(self[1](self[0](x)).mean((2, 3)))

def fixed_size():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(3600, 3))
"""
SEARCH = "search {model} --weights {weights} --data {data}"
MISTAKES = {
    "search {model} --weights {weights} --data nowhere": "no data at nowhere",
    "search {model} --weights nowhere.pt --data {data}": "nowhere.pt",
    "search {model} --weights narrow.safetensors --data {data}": "does not fit the model",
    "search {weights} --data {data}": "--weights",
    "search nowhere.py:make --data {data}": "nowhere.py",
    "search models.py:absent --data {data}": "absent",
    "search resnet18 --data {data}": "timm:NAME",
    "search models.py:Branching --data {data}": "must not branch",
    "search models.py:fixed_size --data {data}": "--size",
    "search {model} --data {data}": "guessing",
    "search {model} --weights {weights} --data renamed": "in this order",
    "search {model} --weights {weights} --data two": "the data has 2",
    f"{SEARCH} --mean 123,117,104": "Divide it by 255",
    f"{SEARCH} --budget ten": "10m",
    f"{SEARCH} --max-drop -1": "--max-drop",
    f"{SEARCH} --precision fp16": "auto, fp32, int8",
    f"{SEARCH} --target raspberrypi": "ssh://",
    f"{SEARCH} -o two": "not a run",
    f"{SEARCH} --resume": "no run",
    "select {model} --method klds --remove 25%": "--data",
    "select {model} --method magnitude --remove 25": "25%",
    "export --onnx": "edgesel search",
    "export two": "not a run",
    "bench {weights}": "not an ONNX file",
}


@pytest.fixture(scope="module")
def desk(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("desk")
    (folder / "models.py").write_text(SOURCES)
    save_file(
        load_file(shapes.weights) | {"head.weight": torch.zeros(3, 48)},
        folder / "narrow.safetensors",
    )
    shutil.copytree(shapes.folder / "val", folder / "two", ignore=shutil.ignore_patterns("disc"))
    shutil.copytree(shapes.folder / "val", folder / "renamed")
    (folder / "renamed" / "bar").rename(folder / "renamed" / "stripe")
    return folder


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_gets_one_clear_message(mistake, shapes, desk, monkeypatch):
    monkeypatch.chdir(desk)
    places = {"model": shapes.arguments[0], "weights": shapes.weights, "data": shapes.folder}
    outcome = CliRunner().invoke(
        main, [word.format(**places) for word in mistake.split()], catch_exceptions=False
    )
    (message,) = [line for line in outcome.stderr.splitlines() if line.startswith("Error: ")]
    assert outcome.exit_code == 2 and MISTAKES[mistake] in message
    assert not (desk / "runs").exists()


def test_a_model_that_cannot_be_exported_stops_before_any_work(desk, monkeypatch):
    monkeypatch.chdir(desk)
    arguments = ["select", "models.py:Unexportable", "--method", "random", "--remove", "25%"]
    outcome = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert outcome.exit_code == 2 and "bessel_j0" in outcome.stderr
    assert not (desk / "runs").exists()
