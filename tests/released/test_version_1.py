"""The files in this folder were written by commit cfc67cb, and must open in every later release."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import edgesel
from edgesel.runs.folder import open_run
from tests.released.job import write_data

HERE = Path(__file__).parent
FACTORY, WEIGHTS = "tests.released.job:network", HERE / "trained.safetensors"


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(HERE / "run", tmp_path / "run")


@pytest.fixture
def data(tmp_path):
    return write_data(tmp_path / "data.npz")


def accuracy(file, data):
    return edgesel.bench([file], data=data, seconds=0.01).models[0].accuracy


def test_a_run_exports_and_reports_and_is_left_as_it_was(run, data, tmp_path):
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    export = edgesel.export(run, tmp_path / "model.onnx")
    assert (export.model.id, export.model.test_accuracy, accuracy(export.path, data)) == ("p5", 100, 100)
    cropping = edgesel.export(run, tmp_path / "cropping.onnx", pick="p3")
    assert any("over the limit" in line for line in cropping.doubts)
    page = edgesel.write_report(run, tmp_path / "report.html").read_text()
    assert "p5" in page and "cross" in page
    assert all(path.read_bytes() == content for path, content in before.items())


def test_a_stored_network_gives_the_outputs_of_its_run(run, tmp_path):
    session = onnxruntime.InferenceSession(edgesel.export(run, tmp_path / "model.onnx").path)
    image = np.random.default_rng(0).normal(size=(1, 3, 8, 8)).astype(np.float32)
    for source in (run, HERE / "network.safetensors"):
        ours = edgesel.load(source)(torch.from_numpy(image)).detach()
        np.testing.assert_allclose(ours, session.run(None, {"input": image})[0], atol=1e-4)


def test_a_trained_model_opens_through_its_factory(data, tmp_path):
    with pytest.raises(edgesel.InputError, match="--weights"):
        edgesel.inspect(WEIGHTS)
    result = edgesel.select(
        FACTORY, data, weights=WEIGHTS, method="magnitude", remove="10%", output=tmp_path / "run"
    )
    assert result.original.val_accuracy == 100


def test_a_run_resumes_against_its_profile(run, data):
    earlier = open_run(run).entries
    options = {"weights": WEIGHTS, "target": HERE / "profile.json", "max_drop": 3, "budget": "4s"}
    result = edgesel.search(FACTORY, data, output=run, resume=True, **options)
    later = open_run(run).entries
    assert all(later[name].val_accuracy == entry.val_accuracy for name, entry in earlier.items())
    assert result.chosen.predicted_latency_ms <= earlier["p5"].predicted_latency_ms
    assert result.chosen.val_breakdown.worst_class and result.chosen.test_accuracy > 90
