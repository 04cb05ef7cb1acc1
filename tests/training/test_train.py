import json
import os
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import load_file
from torch import nn

from edgesel.api.fitting import train
from edgesel.api.opening import ModelOptions, open_model
from edgesel.cli.main import main
from edgesel.core import progress
from edgesel.core.errors import EdgeselError, InputError
from edgesel.data.fashion import FASHION
from edgesel.data.reading import open_data
from edgesel.graph.storage import read_network
from edgesel.models.trained import load_trained
from edgesel.models.trained_file import NETWORK_KEY, is_trained
from edgesel.training.augmentation import augmented
from edgesel.training.epochs import Schedule, train_epochs
from edgesel.training.supervised import accuracy

NAMES = ["top", "trouser", "boot"]
FACTORY = """
from torch import nn

class Net(nn.Module):
    pretrained_cfg = {"input_size": (1, 28, 28), "mean": (0.3,), "std": (0.4,)}

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(1, 8, 5, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3, 3))
        self.head = nn.Sequential(nn.Dropout(0.1), nn.Linear(128, 7))

    def forward(self, x):
        return self.head(self.body(x).view(x.size(0), -1))
"""


@pytest.fixture(scope="module")
def clothes(tmp_path_factory):
    split, path = open_data(FASHION).train, tmp_path_factory.mktemp("data") / "clothes.npz"
    rows = np.concatenate([np.flatnonzero(split.labels == label)[:100] for label in (0, 1, 9)])
    images, labels = np.stack([split.picture(row).convert("L") for row in rows]), np.arange(300) // 100
    held = np.arange(300) % 5 == 0
    arrays = {
        "x_train": images[~held],
        "y_train": labels[~held],
        "x_test": images[held],
        "y_test": labels[held],
    }
    np.savez(path, class_names=NAMES, **arrays)
    return path


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(FACTORY)


class Interrupter(progress.Listener):
    def note(self, text):
        if "epoch 2/" in text:
            raise KeyboardInterrupt


def test_the_command_needs_no_option_and_its_result_loads(clothes):
    run = CliRunner().invoke(main, ["train", "paper-cnn", "--data", str(clothes), "--epochs", "8", "--json"])
    result = json.loads(run.stdout)
    assert result["test_accuracy"] > 90 and "epoch 8/8" in run.stderr
    assert [str(path) for path in Path("runs").iterdir()] == [result["model"]]
    model = load_trained(Path(result["model"]))
    assert model.card.class_names == NAMES
    assert (model.card.preprocessing.size, model.card.preprocessing.channels) == ((28, 28), 1)
    assert accuracy(model, open_data(clothes).test, model.card.preprocessing) == result["test_accuracy"]


def test_a_factory_gets_a_new_head_and_its_file_opens_without_it(clothes):
    run = CliRunner().invoke(
        main, ["train", "net.py:Net", "--data", str(clothes), "--epochs", "5", "-o", "t"]
    )
    assert run.stdout.endswith(f"Next: edgesel search net.py:Net --weights t --data {clothes}\n")
    named = open_model("net.py:Net", ModelOptions(weights="t"))
    Path("net.py").write_text("raise SystemExit")
    alone, images = open_model("t", ModelOptions()), torch.randn(2, 1, 28, 28)
    torch.testing.assert_close(alone.module(images), named.module(images), atol=1e-4, rtol=1e-4)
    assert accuracy(alone.module, open_data(clothes).test, alone.preprocessing) > 85
    assert alone.class_names == named.class_names == NAMES and alone.preprocessing == named.preprocessing
    assert alone.notes[0].endswith(f"edgesel search {shlex.quote(os.path.abspath('net.py:Net'))} --weights t")
    assert train("t", clothes, epochs=1).val_accuracy > 85


def test_bgr_is_trained_on_and_stored():
    labels = np.arange(40) % 2
    images = np.random.default_rng(0).integers(100, size=(40, 16, 16, 3), dtype=np.uint8)
    images[labels == 0, ..., 0] += 150
    images[labels == 1, ..., 2] += 150
    np.savez("colours.npz", x=images, y=labels)
    arguments = ["train", "paper-cnn", "--data", "colours.npz", "--epochs", "20", "--bgr", "-o", "t"]
    assert "BGR" in CliRunner().invoke(main, arguments, catch_exceptions=False).stderr
    model, val = load_trained(Path("t")), open_data("colours.npz").val
    steps = model.card.preprocessing
    assert accuracy(model, val, steps) == 100
    assert accuracy(model, val, steps.model_copy(update={"bgr": False})) == 0


def test_a_module_is_left_alone_and_stored_as_a_network_that_trains_further(clothes):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(1, 8, 7, 7), nn.ReLU(), nn.Flatten(), nn.Linear(128, 3), nn.Softmax(1))
    before = module[0].weight.clone()
    first = train(module, clothes, size=28, epochs=5)
    assert torch.equal(module[0].weight, before) and not is_trained(first.model)
    assert read_network(first.model).card.class_names == NAMES
    assert train(first.model, clothes, epochs=1).val_accuracy >= first.val_accuracy > 85


def test_ready_tensors_set_the_input_size():
    torch.manual_seed(0)
    labels = torch.arange(80) % 2
    images = torch.randn(80, 3, 6, 10) + labels.view(-1, 1, 1, 1)
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(128, 5))
    result = train(module, torch.utils.data.TensorDataset(images, labels), epochs=30)
    assert result.preprocessing.size == (6, 10) and result.val_accuracy > 85


@pytest.mark.parametrize("model", ["net.py:Net", "kernel-vae"])
def test_a_resumed_training_ends_where_an_unbroken_one_does(clothes, model):
    unbroken = train(model, clothes, epochs=3, output="unbroken.safetensors")
    with progress.listening(Interrupter()), pytest.raises(KeyboardInterrupt, match="--resume"):
        train(model, clothes, epochs=3)
    with pytest.raises(InputError, match="Pass --resume"):
        train(model, clothes, epochs=3)
    with pytest.raises(InputError, match="another schedule"):
        train(model, clothes, epochs=4, resume=True)
    resumed = train(model, clothes, epochs=3, resume=True)
    weights = [load_file(result.model) | {NETWORK_KEY: None} for result in (resumed, unbroken)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "net.py"}, "already exists"),
        ({"output": "."}, "is a folder"),
        ({"resume": True}, "no interrupted training"),
        ({"epochs": 0}, "--epochs 0"),
        ({"lr": float("nan")}, "--lr nan"),
        ({"augment": "spin"}, "none, shift, flip"),
        ({"size": 8}, "Raise --size"),
    ],
)
def test_bad_options_are_named_before_anything_is_written(clothes, options, message):
    with pytest.raises(InputError, match=message):
        train("paper-cnn", clothes, **options)
    assert [path.name for path in Path().iterdir()] == ["net.py"]


def test_unlabelled_images_are_refused():
    np.savez("bare.npz", x=np.random.default_rng(0).integers(256, size=(20, 28, 28), dtype=np.uint8))
    with pytest.raises(InputError, match="needs one label"):
        train("paper-cnn", "bare.npz")


def scripted(scores, schedule, loss=lambda weight: weight.sum()):
    """The history, and the weight after each epoch and at the end."""
    module, remaining, weights = nn.Linear(1, 1), iter(scores), []

    def score():
        weights.append(module.weight.item())
        return next(remaining)

    history = train_epochs(module, 4, lambda *_: loss(module.weight), score, schedule, title="Test")
    return history, weights, module.weight.item()


def test_small_gains_do_not_delay_the_stop_and_the_best_epoch_is_kept():
    history, weights, final = scripted([0, 5, 5.5, 5.8, 4, 9], Schedule(50, 0.1, 2, patience=3, min_gain=1))
    assert history.epochs == 4 and final == weights[3] != weights[4]


def test_training_that_only_hurts_is_undone():
    _, weights, final = scripted([9, 3, 4], Schedule(2, 0.1, 2))
    assert final == weights[0] != weights[1]


def test_divergence_is_reported():
    with pytest.raises(EdgeselError, match="Lower the learning rate"):
        scripted([0], Schedule(2, 0.1, 2), lambda weight: weight.sum() * torch.inf)


def test_only_flip_mirrors():
    torch.manual_seed(0)
    images = torch.zeros(200, 1, 24, 24)
    images[..., 12, 6] = 1
    columns = {
        name: set(augmented(images, name).nonzero()[:, 3].tolist()) for name in ("none", "shift", "flip")
    }
    assert columns == {"none": {6}, "shift": {*range(4, 9)}, "flip": {*range(4, 9), *range(15, 20)}}
