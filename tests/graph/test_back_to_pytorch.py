import copy
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import edgesel
from edgesel.graph.network import mismatch
from edgesel.onnx_io.running import Runtime
from tests.graph.checks import CLOSE, chain, conv


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    model = chain(
        *(conv(3, 16, 3), nn.ReLU(), nn.BatchNorm2d(16), conv(16, 16), nn.BatchNorm2d(16), nn.SiLU()),
        *(nn.Flatten(), nn.Dropout(0.2, inplace=True), nn.Linear(1024, 4)),
    )
    del model.example_inputs
    folder = tmp_path_factory.mktemp("pruned") / "run"
    return edgesel.select(model, method="magnitude", remove="25%", size=8, output=folder)


@torch.no_grad()
def test_train_and_eval_switch_dropout_and_batch_norm(run):
    module = edgesel.load(run)
    (x,) = module.noise(4)
    before = module(x)
    assert torch.equal(before, module(x)) and torch.equal(before, copy.deepcopy(module)(x))
    assert not torch.equal(module.train()(x), module(x))
    after = module.eval()(x)
    assert torch.equal(after, module(x)) and not torch.equal(after, before)


def test_fine_tune_save_then_load_and_export_in_a_new_process(run, tmp_path):
    module = edgesel.load(run)
    (x,), labels = module.noise(16), torch.arange(16) % 4
    assert not torch.equal(module(x).argmax(1), labels)
    optimiser = torch.optim.Adam(module.train().parameters(), 3e-3)
    for _ in range(60):
        optimiser.zero_grad()
        F.cross_entropy(module(x), labels).backward()
        optimiser.step()
    edgesel.save(module, tmp_path / "tuned.safetensors")
    tuned = module.eval()(x)
    assert torch.equal(tuned.argmax(1), labels)
    again = "import edgesel; edgesel.export(edgesel.load('tuned.safetensors'), dynamic_batch=True)"
    subprocess.run([sys.executable, "-c", again], cwd=tmp_path, check=True)
    assert mismatch([tuned], Runtime(onnx.load(tmp_path / "model.onnx"))([np.asarray(x)])) < CLOSE


def test_a_loaded_module_can_be_pruned_again_by_its_layers_names(run, tmp_path):
    options = {"method": "magnitude", "remove": "50%", "layers": "layers.0", "output": tmp_path / "run"}
    again = edgesel.load(edgesel.select(edgesel.load(run), **options))
    assert again.weights["layers.3.weight"].shape[:2] == (12, 6)


def test_another_input_size_is_refused(run):
    with pytest.raises(edgesel.InputError, match=r"takes batches of \(3, 8, 8\), not of \(3, 16, 16\)"):
        edgesel.load(run)(torch.zeros(1, 3, 16, 16))
