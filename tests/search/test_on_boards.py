"""Searching against a board: over a real sshd, and from a profile carried back by hand."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import edgesel
from edgesel.latency.model import Profile
from edgesel.runs.folder import open_run
from edgesel.targets.piped import PipedTarget


def test_a_search_times_on_the_board_and_caches_its_profile(shapes, sshd, python36, tmp_path):
    target = sshd.spec(python36)
    result = edgesel.search(
        shapes.model,
        shapes.folder,
        target=target,
        threads=1,
        budget="20s",
        max_drop=3,
        output=tmp_path / "run",
    )
    assert any(entry.network != "original" for entry in result.front)
    assert all(entry.latency_ms > 0 and not entry.wrong_on_target for entry in result.front)
    (cached,) = Path(os.environ["XDG_CACHE_HOME"]).glob("edgesel/*.json")
    profile = Profile.model_validate_json(cached.read_text())
    assert profile.device.onnxruntime == "1.10.0"
    assert {sample.shape.precision for sample in profile.samples} == {"fp32", "int8"}

    path = edgesel.export(result, tmp_path / "model.onnx", target=target).path
    (row,) = edgesel.bench([path], target=target, data=shapes.folder, seconds=0.1).models
    assert row.accuracy == pytest.approx(result.chosen.test_accuracy, abs=1)
    assert not list((sshd.folder / "tmp").iterdir())


def test_a_model_that_answers_differently_on_the_board_is_not_chosen(shapes, sshd, tmp_path, monkeypatch):
    run = PipedTarget.run

    def wrong_in_int8(target, model, inputs):
        return [
            [np.flip(y) if b'"int8"' in model else y for y in outputs]
            for outputs in run(target, model, inputs)
        ]

    monkeypatch.setattr(PipedTarget, "run", wrong_in_int8)
    result = edgesel.search(
        shapes.model,
        shapes.folder,
        target=sshd.spec(),
        precision="int8",
        minimize="parameters",  # so that an INT8 model wins, however the timings fall
        budget="12s",
        max_drop=3,
        output=tmp_path / "run",
    )
    entries = open_run(result.run).entries
    assert result.chosen.id == "original"
    assert {entry.precision for entry in entries.values() if entry.wrong_on_target} == {"int8"}


def test_a_board_that_is_slow_to_load_models_still_gets_a_pruned_one_in_time(
    shapes, sshd, counted_clock, tmp_path, monkeypatch
):
    def slowed(method, count):
        def call(target, models, *rest):
            counted_clock.seconds += 2.5 * count(models)
            return method(target, models, *rest)

        return call

    monkeypatch.setattr(PipedTarget, "time", slowed(PipedTarget.time, len))
    monkeypatch.setattr(PipedTarget, "run", slowed(PipedTarget.run, lambda _: 1))
    began, options = counted_clock.seconds, {"minimize": "parameters", "max_drop": 3, "budget": "28s"}
    result = edgesel.search(
        shapes.model, shapes.folder, target=sshd.spec(), output=tmp_path / "run", **options
    )
    assert counted_clock.seconds - began < 30
    assert result.chosen.network != "original" and result.chosen.latency_ms > 0
    assert any(entry.latency_ms is None and entry.predicted_latency_ms > 0 for entry in result.front)


def test_latencies_from_a_profile_are_predictions(shapes, tmp_path):
    bundle = edgesel.bundle(shapes.model, output=tmp_path / "bundle", threads=1)
    subprocess.run(
        [sys.executable, "run.py", "--seconds", "0.01"], cwd=bundle.folder, check=True, capture_output=True
    )
    profile = bundle.folder / bundle.results
    result = edgesel.search(
        shapes.model, shapes.folder, target=profile, budget="10s", max_drop=3, output=tmp_path / "run"
    )
    assert any(entry.network != "original" for entry in result.front)
    assert all(
        entry.latency_ms is None and entry.speedup is None and entry.predicted_latency_ms > 0
        for entry in result.front
    )

    with pytest.raises(edgesel.InputError, match="another model or input size"):
        edgesel.search(shapes.model, shapes.folder, size=36, target=profile, output=tmp_path / "other")
