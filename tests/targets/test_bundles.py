import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from edgesel.cli.main import main
from edgesel.core.errors import InputError
from edgesel.targets.bundles import read_results, write_bundle
from tests.targets.graphs import network


def run(python, folder, *options):
    command = [python, folder / "run.py", "--seconds", "0.02", *options]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"LC_ALL": "C"})


def test_a_benchmark_runs_on_a_nanos_python(tmp_path, monkeypatch, python36):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "groß.onnx").write_bytes(network(64))
    (tmp_path / "int8.onnx").write_bytes(network(shape=(1, 3, "h", "w"), int8=True))
    arguments = ["bundle", "groß.onnx", "int8.onnx", "--threads", "1", "--size", "16"]
    assert "python3 bundle/run.py" in CliRunner().invoke(main, arguments).stdout
    assert "--force" in CliRunner().invoke(main, arguments).stderr

    assert "int8.onnx: median" in run(python36, tmp_path / "bundle").stdout
    results = read_results("bundle/results.json")
    assert (results.device.onnxruntime, results.device.threads, results.attachment) == ("1.10.0", 1, None)
    assert list(results.timings) == ["groß.onnx", "int8.onnx"]
    assert all(timing.peak_memory_mb > 0 for timing in results.timings.values())


def test_probes_are_small_and_keep_their_names_and_attachment(tmp_path):
    models = {f"../probe {number}": network(256 if number == 9 else 8, constant=True) for number in range(11)}
    attachment = {"features": [[1.5, 2]], "é": None}
    write_bundle(tmp_path, models, threads=None, attachment=attachment)
    assert (tmp_path / "models.zip").stat().st_size < sum(map(len, models.values())) / 100
    assert [len(group) for group in json.loads((tmp_path / "bundle.json").read_text())["groups"]] == [8, 3]

    run(sys.executable, tmp_path, "--threads", "1")
    results = read_results(tmp_path / "profile.json")
    assert results.attachment == attachment
    assert max(models, key=lambda name: results.timings[name].median_ms) == "../probe 9"


def test_a_failed_bundle_names_the_model_and_writes_nothing(tmp_path):
    write_bundle(tmp_path, {"good": network(), "new": network(ir=99)}, threads=1)
    before = set(tmp_path.iterdir())
    failed = run(sys.executable, tmp_path)
    assert failed.returncode == 1 and "Error: new: onnxruntime" in failed.stderr
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "Cannot read"),
        ("[", "does not hold"),
        ("[]", "does not hold"),
        ('{"version": 9}', "another version"),
    ],
)
def test_bad_results(tmp_path, text, message):
    if text:
        (tmp_path / "results.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_results(tmp_path / "results.json")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.onnx", "timm:resnet18"], "either .onnx files or one MODEL"),
        (["a.onnx", "--weights", "w"], "describe a MODEL"),
    ],
)
def test_bad_bundle_arguments(tmp_path, arguments, message):
    result = CliRunner().invoke(main, ["bundle", *arguments, "-o", str(tmp_path / "new")])
    assert result.exit_code == 2 and message in result.stderr
