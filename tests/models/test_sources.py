import sys
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn

from edgesel.core.errors import EdgeselError, InputError
from edgesel.core.preprocessing import ModelCard, Preprocessing
from edgesel.models.sources import load_model

FACTORIES = """
from torch import nn
from neighbouring_widths import WIDTH

def build():
    print("building")
    return nn.Sequential(nn.Conv2d(1, WIDTH, 3), nn.BatchNorm2d(WIDTH))

def pair():
    return build(), None

def broken():
    return 1 / 0
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "my_nets.py").write_text(FACTORIES)
    (tmp_path / "neighbouring_widths.py").write_text("WIDTH = 5")
    (tmp_path / "script.py").write_text("raise SystemExit(2)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def small():
    return nn.Sequential(nn.Conv2d(3, 4, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 4))


@pytest.mark.parametrize("spec", ["my_nets.py:build", "my_nets:build"])
def test_a_factory_imports_its_siblings_and_keeps_off_stdout(project, capsys, spec):
    source = load_model(spec)
    assert (source.name, source.module[0].out_channels, source.module.training) == (spec, 5, False)
    assert source.preprocessing == Preprocessing(size=(224, 224), mean=(0.449,), std=(0.226,))
    assert "from the defaults" in source.notes[0]
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("my_nets.py", r"my_nets\.py:NAME"),
        ("my_nets.py:biuld", "It defines: build, pair, broken"),
        ("my_nets.py:pair", "returned a tuple"),
        ("my_nets.py:broken", r"my_nets\.py, line 13 \(ZeroDivisionError"),
        ("script.py:build", "__main__"),
        ("absent.py:build", "no file absent.py"),
        ("best.pth", "--weights best.pth"),
        ("best.pt", "There is no file best.pt"),
        ("resnet18", "timm:NAME"),
    ],
)
def test_mistakes_are_named(project, spec, message):
    with pytest.raises(InputError, match=message):
        load_model(spec)


def test_the_users_module_is_untouched():
    mine = small().double()
    mine.remembered = mine(torch.ones(1, 3, 2, 2).double())
    source = load_model(nn.DataParallel(mine).cpu(), classes=7)
    assert source.module(torch.ones(1, 3, 2, 2)).shape == (1, 7)
    assert (mine.training, mine[3].weight.shape, mine[0].weight.dtype) == (True, (4, 4), torch.float64)


def test_the_head_is_the_last_layer_to_run():
    class HeadFirst(nn.Module):
        def __init__(self):
            super().__init__()
            self.head, self.body = nn.Linear(4, 10), small()

        def forward(self, x):
            return self.head(self.body(x))

    assert load_model(HeadFirst(), classes=3).module(torch.ones(1, 3, 2, 2)).shape == (1, 3)


def test_options_beat_the_card_which_beats_the_config():
    model = small()
    model.pretrained_cfg = {"input_size": (3, 20, 30), "mean": (0, 0, 0), "std": (1, 1, 1), "crop_pct": 0.9}
    stated = Preprocessing(size=(20, 30), mean=(0, 0, 0), std=(1, 1, 1), crop_pct=0.9)
    assert load_model(model).preprocessing == stated
    model.card = ModelCard(preprocessing=stated.at((5, 5)), class_names=list("abcd"))
    assert (load_model(model).preprocessing.size, load_model(model).class_names) == ((5, 5), list("abcd"))
    chosen = load_model(model, size="48x64", mean=0.5, std="0.1, 0.2, 0.3").preprocessing
    assert (chosen.size, chosen.mean, chosen.std) == ((48, 64), (0.5,) * 3, (0.1, 0.2, 0.3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": "3x32x32"}, "not a size"),
        ({"size": 0}, "not a size"),
        ({"mean": "123.7,116.3,103.5"}, "Divide it by 255"),
        ({"mean": "half"}, "not numbers"),
        ({"mean": (0.5, 0.5)}, "has 2 numbers"),
        ({"std": 0}, "above 0"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        load_model(small(), **options)


def test_a_huge_size_is_refused_before_the_model_runs():
    model = small()
    model.register_forward_pre_hook(lambda *_: pytest.fail("it ran"))
    for given in (model, "paper-cnn"):
        with pytest.raises(InputError, match=r"3000x3000 .* limit, 2048x2048"):
            load_model(given, size=3000, classes=2)
    assert load_model(model, size="256x8192").preprocessing.size == (256, 8192)
    model.pretrained_cfg = {"input_size": (3, 3000, 3000)}
    assert load_model(model, size=2500).preprocessing.size == (2500, 2500)


def test_an_exported_program_is_refused_in_every_form(project):
    program = torch.export.export(small(), (torch.ones(1, 3, 2, 2),))
    torch.export.save(program, "m.pt2")
    Path("exported.py").write_text("import torch\nbuild = lambda: torch.export.load('m.pt2').module()")
    for model in (program, program.module(), nn.Sequential(program.module()), "exported.py:build", "m.pt2"):
        with pytest.raises(InputError, match=r"torch\.export \(\.pt2\).* nn\.Module that it was made from"):
            load_model(model)
    with pytest.raises(InputError, match=r"m\.pt2 is a torch\.export"):
        load_model(small(), weights="m.pt2")


def test_a_torchscript_file_is_refused_by_name(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "scripted.pt", "w") as archive:
        for member in ("data.pkl", "constants.pkl", "code/__torch__.py", "version"):
            archive.writestr(f"scripted/{member}", "")
    for model, weights in ((path, None), (small(), path)):
        with pytest.raises(InputError, match=r"scripted\.pt is a TorchScript"):
            load_model(model, weights=weights)


def test_example_inputs():
    model = nn.Bilinear(2, 3, 4)
    model.example_inputs = [torch.ones(1, 2).double(), torch.ones(1, 3).long()]
    assert [value.dtype for value in load_model(model).example_inputs] == [torch.float32, torch.int64]


def test_a_built_in_network_follows_the_options():
    source = load_model("paper-cnn", size=28, mean=0.3, classes=3, trained=False)
    assert source.module(torch.ones(1, 1, 28, 28)).shape == (1, 3)
    assert (source.preprocessing.size, source.preprocessing.mean) == ((28, 28), (0.3,))


@pytest.mark.parametrize(
    ("zoo", "name", "interpolation"),
    [("timm", "mobilenetv3_small_050", "bicubic"), ("torchvision", "shufflenet_v2_x0_5", "bilinear")],
)
def test_stock_models_take_a_checkpoint_with_another_head(tmp_path, zoo, name, interpolation):
    library = pytest.importorskip(zoo)
    trained = (library.create_model if zoo == "timm" else library.models.get_model)(
        name, num_classes=6
    ).eval()
    torch.save(trained.state_dict(), tmp_path / "best.pt")
    source = load_model(f"{zoo}:{name}", weights=tmp_path / "best.pt")
    x = torch.randn(1, 3, 32, 32)
    torch.testing.assert_close(source.module(x), trained(x))
    assert (source.preprocessing.crop_pct, source.preprocessing.interpolation) == (0.875, interpolation)
    assert source.class_names is None
    with pytest.raises(InputError, match=f"Did you mean {name}"):
        load_model(f"{zoo}:{name}x")


def test_a_failed_download_never_silently_gives_random_weights(monkeypatch):
    def offline(*arguments, **options):
        raise OSError("no route to host")

    monkeypatch.setattr(pytest.importorskip("torchvision").models.WeightsEnum, "get_state_dict", offline)
    with pytest.raises(EdgeselError, match=r"no route to host.*--weights"):
        load_model("torchvision:squeezenet1_1")
    source = load_model("torchvision:squeezenet1_1", classes=2, trained=False)
    assert "random weights" in source.notes[0]
    assert source.module(torch.ones(1, 3, 64, 64)).shape == (1, 2)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(InputError, match="pip install timm"):
        load_model("timm:resnet18")
