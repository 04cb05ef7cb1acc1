import argparse
import os
import zipfile

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from edgesel.core.errors import InputError
from edgesel.models.legacy_format import read_legacy
from edgesel.models.sources import load_model


class Net(nn.Module):
    def __init__(self, classes=4, width=6, depth=1, channels=3):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(channels, width, 3), nn.BatchNorm2d(width))
        self.body.extend(nn.Conv2d(width, width, 1) for _ in range(depth))
        self.head = nn.Linear(width, classes)

    def forward(self, x):
        return self.head(self.body(x).mean((2, 3)))


class AttributeDict(dict):
    pass


def prefixed(state, prefix):
    return {prefix + key: value for key, value in state.items()}


def assert_loads(path, trained, channels=3):
    source = load_model(Net(), weights=path)
    x = torch.randn(2, channels, 8, 8)
    torch.testing.assert_close(source.module(x), trained.eval()(x))
    return source


@pytest.mark.parametrize(
    "pack",
    [
        lambda state: state,
        lambda state: {"state_dict": state, "epoch": 3, "args": argparse.Namespace(lr=0.1)},
        lambda state: {"model": state, "model_ema": Net().state_dict(), "optimizer": {"state": {}}},
        lambda state: {"mine": state, "loss": torch.tensor(0.1)},
        lambda state: prefixed(state, "module."),
        lambda state: {"model_state_dict": prefixed(state, "module._orig_mod.")},
        lambda state: {
            "state_dict": prefixed(state, "net.") | {"criterion.weight": torch.ones(4)},
            "hyper_parameters": AttributeDict(lr=0.1),
        },
        lambda state: {key: value.half() for key, value in state.items()},
        lambda state: {key: value for key, value in state.items() if "num_batches" not in key},
    ],
)
@pytest.mark.parametrize("zipped", [True, False])
def test_checkpoints_as_people_save_them(tmp_path, pack, zipped):
    trained = Net().half().float()
    torch.save(pack(trained.state_dict()), tmp_path / "best.pt", _use_new_zipfile_serialization=zipped)
    assert_loads(tmp_path / "best.pt", trained)


def test_safetensors_and_the_old_format(tmp_path):
    trained = Net()
    save_file(trained.state_dict(), tmp_path / "w.safetensors")
    torch.save(trained.state_dict(), tmp_path / "w.pth", _use_new_zipfile_serialization=False)
    assert_loads(tmp_path / "w.safetensors", trained)
    assert_loads(tmp_path / "w.pth", trained)


def test_the_old_format_keeps_views_parameters_and_types(tmp_path):
    table = torch.randn(4, 6)
    saved = {"all": table, "part": table[1:, 2::2].T, "weight": nn.Parameter(table.bfloat16())}
    saved |= {"count": torch.tensor(7), "none": torch.ones(0), "mask": table > 0}
    torch.save(saved, tmp_path / "w.pth", _use_new_zipfile_serialization=False)
    torch.testing.assert_close(read_legacy(tmp_path / "w.pth"), saved, rtol=0, atol=0)


def test_saved_on_a_gpu(tmp_path, monkeypatch):
    trained = Net()
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
        torch.save(trained.state_dict(), tmp_path / "w.pt")
    with zipfile.ZipFile(tmp_path / "w.pt") as archive:
        assert b"cuda:3" in archive.read("w/data.pkl")
    assert_loads(tmp_path / "w.pt", trained)


def test_another_head_and_a_grey_stem_are_followed(tmp_path):
    trained = Net(classes=9, channels=1)
    torch.save(trained.state_dict(), tmp_path / "w.pt")
    source = assert_loads(tmp_path / "w.pt", trained, channels=1)
    assert (source.module.head.out_features, source.preprocessing.channels) == (9, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (Net(depth=0).state_dict(), r"lacks body\.2\.weight"),
        (Net(depth=2).state_dict(), r"no place for body\.3\.weight"),
        (Net(width=8).state_dict(), r"its body\.1\.weight is \[8\]"),
        (Net().state_dict() | {"head.bias": torch.full((4,), torch.nan)}, r"NaN in head\.bias"),
        (prefixed(Net().state_dict(), "a.") | prefixed(Net().state_dict(), "b."), "several times"),
        ({"student": Net().state_dict(), "teacher": Net().state_dict()}, "several sets"),
        (nn.Sequential(nn.Linear(1, 1)), "pickled model"),
        ({"model": nn.Linear(1, 1)}, "pickled model"),
    ],
)
def test_weights_that_do_not_fit_are_refused(tmp_path, content, message):
    torch.save(content, tmp_path / "w.pt")
    with pytest.raises(InputError, match=message):
        load_model(Net(), weights=tmp_path / "w.pt")


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("lost", [3, 1500])
def test_a_cut_file_is_named(tmp_path, zipped, lost):
    torch.save(Net().state_dict(), tmp_path / "w.pt", _use_new_zipfile_serialization=zipped)
    os.truncate(tmp_path / "w.pt", (tmp_path / "w.pt").stat().st_size - lost)
    with pytest.raises(InputError, match=r"w\.pt"):
        load_model(Net(), weights=tmp_path / "w.pt")


def leave_mark(path):
    os.mkdir(path)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("function", [os.mkdir, leave_mark])
def test_no_code_in_a_checkpoint_runs(tmp_path, zipped, function):
    class Runs:
        def __reduce__(self):
            return function, (str(tmp_path / "ran"),)

    torch.save({"model": Runs()}, tmp_path / "w.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(InputError):
        load_model(Net(), weights=tmp_path / "w.pt")
    assert not (tmp_path / "ran").exists()
