"""A file from `train` names its architecture, and that name must never be run unasked."""

import json
import shlex
import sys
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import save_file
from torch import nn

from edgesel.api.opening import ModelOptions, open_model
from edgesel.cli.main import main
from edgesel.core.errors import InputError
from edgesel.core.preprocessing import ModelCard, Preprocessing
from edgesel.data.fashion import FASHION
from edgesel.models.paper_cnn import PaperCNN

STEPS = {"size": [20, 24], "mean": [0.3], "std": [0.4], "crop_pct": 1.0, "interpolation": "bicubic"}
NETS = """
from pathlib import Path
from torch import nn

Path("ran").touch()
build = lambda: nn.Sequential(nn.Conv2d(1, 4, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 9))
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("nets.py").write_text(NETS)


def written(spec, module=None):
    """With the name alone, as edgesel 0.1.0 wrote them."""
    layers = nn.Conv2d(1, 4, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)
    module = module or nn.Sequential(*layers)
    record = {"version": 1, "spec": spec, "preprocessing": STEPS, "class_names": ["ok", "bad"]}
    save_file(module.state_dict(), "t.safetensors", {"edgesel.trained": json.dumps(record)})
    return module.eval()


@pytest.mark.parametrize("spec", ["nets.py:build", "nets:build"])
@pytest.mark.parametrize("command", ["inspect", "bundle", "train", "search"])
def test_the_code_that_a_header_names_is_not_run(spec, command):
    written(spec)
    data = ["--data", str(FASHION)] if command in ("train", "search") else []
    run = CliRunner().invoke(main, [command, "t.safetensors", *data])
    assert run.exit_code == 2 and f"edgesel search {spec} --weights t.safetensors\n" in run.stderr
    assert not Path("ran").exists()


@pytest.mark.parametrize("spec", ["nets.py:build", "paper-cnn"])
def test_naming_the_model_opens_the_file_whole(spec):
    trained = written(spec, PaperCNN(2, 1, (20, 24)) if spec == "paper-cnn" else None)
    source, images = open_model(spec, ModelOptions(weights="t.safetensors")), torch.randn(2, 1, 20, 24)
    torch.testing.assert_close(source.module(images), trained(images))
    assert source.module.card == ModelCard(preprocessing=Preprocessing(**STEPS), class_names=["ok", "bad"])
    assert (source.preprocessing, source.class_names) == (Preprocessing(**STEPS), ["ok", "bad"])


@pytest.mark.parametrize(
    ("spec", "shown"),
    [
        ("my nets.py:a; b", "my nets.py:a; b"),
        ("timm:local-dir:.", "timm:local-dir:."),
        ("nets.py:build\n\x1b[2J", "FILE.py:FACTORY"),
        ("--metric=nets.py:build", "FILE.py:FACTORY"),
    ],
)
def test_a_header_is_shown_as_one_harmless_word(spec, shown):
    written(spec)
    with pytest.raises(InputError, match="only code that you name") as refusal:
        open_model("t.safetensors", ModelOptions())
    words = shlex.split(str(refusal.value).partition("MODEL: ")[2])
    assert words == ["edgesel", "search", shown, "--weights", "t.safetensors"]
