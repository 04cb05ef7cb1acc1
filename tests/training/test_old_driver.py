"""A GPU whose driver is too old for PyTorch is counted, but cannot be started."""

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from edgesel.cli.main import main


@pytest.fixture(autouse=True)
def old_driver(monkeypatch, tmp_path):
    def start():
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for module in (torch.cuda, torch.cuda.random):
        monkeypatch.setattr(module, "_lazy_init", start)
    with pytest.raises(RuntimeError, match="too old"), torch.random.fork_rng():
        pass
    monkeypatch.chdir(tmp_path)


def run(*words):
    outcome = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output
    return outcome.output


@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_train(device):
    np.savez(
        "d.npz", x=np.random.default_rng(0).integers(256, size=(20, 16, 16), dtype=np.uint8), y=[0, 1] * 10
    )
    assert " on cpu," in run("train", "paper-cnn", "--data", "d.npz", "--epochs", 1, "--device", device)


def test_inspect():
    run("inspect", "paper-cnn", "--size", 16, "--threads", 1)


def test_select(shapes):
    run("select", *shapes.arguments, "--method", "magnitude", "--remove", "25%", "--device", "cpu")


def test_search(shapes):
    run("search", *shapes.arguments, "--budget", "2s", "--max-drop", 3, "--device", "auto")
