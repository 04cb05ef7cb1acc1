"""What every target promises, on each runtime that boards have."""

import subprocess
import sys

import numpy as np
import pytest

from edgesel.core.errors import InputError, TargetError
from edgesel.core.preprocessing import ModelCard, Preprocessing
from edgesel.targets.bundles import write_bundle
from edgesel.targets.connect import open_target
from edgesel.targets.target import ModelError
from tests.standins import launcher, target_on, write_files
from tests.targets.graphs import images, network

INT8_STEP = 0.04


@pytest.fixture(params=["cpu", "ssh", "old_runtime"])
def target(request):
    if request.param == "old_runtime":
        yield request.getfixturevalue("old_runtime")
        return
    with open_target(
        request.getfixturevalue("sshd").spec() if request.param == "ssh" else "cpu", 1
    ) as opened:
        yield opened


def assert_computes_like_this_machine(target):
    with open_target("cpu", 1) as here:
        for model, tolerance in ((network(), 1e-4), (network(int8=True), 2 * INT8_STEP)):
            np.testing.assert_allclose(target.run(model, images()), here.run(model, images()), atol=tolerance)


def test_timings_and_outputs(target):
    small, large, again = target.time([network(), network(128, (1, 3, 32, 32)), network()], 0.15)
    assert 0 < small.median_ms <= small.p90_ms <= small.p99_ms
    assert max(small.median_ms, again.median_ms) < large.median_ms
    assert len(small.rounds_ms) == len(large.rounds_ms) >= 3
    assert large.runs >= 6 and large.load_ms > 0 and not large.problems
    assert_computes_like_this_machine(target)


def test_a_frame_is_timed_step_by_step(target):
    steps = Preprocessing(size=(16, 16), mean=(0, 0, 0), std=(1, 1, 1))
    model = network(card=ModelCard(preprocessing=steps, task="classes"))
    (timing,) = target.time_frames([model], np.zeros((360, 640, 3), np.uint8), 0)
    assert min(timing.prepare_ms, timing.model_ms, timing.decode_ms) > 0
    assert timing.opencv == (target.device.onnxruntime != "1.10.0")


def test_the_runner_needs_nothing_that_windows_lacks(tmp_path):
    lacking = "import os, select, signal, sys\nsys.modules['resource'] = None\n"
    lacking += "select.select = None\ndel os.fork, signal.SIGHUP, signal.SIGKILL"
    write_files(tmp_path, {"sitecustomize.py": lacking})
    python = launcher(tmp_path / "windows", "env", f"PYTHONPATH={tmp_path}", sys.executable)
    with target_on(python) as target:
        assert target.time_alone(network(), 0).peak_memory_mb is None
        with pytest.raises(ModelError):
            target.time([network(ir=99)], 0)
        assert_computes_like_this_machine(target)
    write_bundle(tmp_path / "bundle", {"a": network()}, threads=1)
    assert b"a: median" in subprocess.check_output([python, tmp_path / "bundle/run.py", "--seconds", "0.01"])


def test_memory_is_each_models_own(target):
    large, small = (target.time_alone(network(width, (1, 3, 2, 2), constant=True), 0) for width in (1024, 8))
    assert large.peak_memory_mb > small.peak_memory_mb + 30  # its weights take 38 MB


def test_a_refused_model_is_named_and_the_target_lives_on(target):
    with pytest.raises(ModelError, match=f"opset {target.device.max_opset} or lower") as refusal:
        target.time([network(), network(ir=99)], 0)
    assert refusal.value.index == 1
    assert len(target.time([network()], 0)) == 1


def test_the_old_runtime_knows_its_limit(old_runtime):
    assert (old_runtime.device.onnxruntime, old_runtime.device.max_opset) == ("1.10.0", 15)
    with pytest.raises(ModelError, match="opset 15 or lower"):
        old_runtime.run(network(opset=16), images())


def test_a_pi_runs_fp32_and_int8(emulated_pi):
    with target_on(emulated_pi) as target:
        pi5 = emulated_pi.name == "pi5"
        assert target.device.architecture == "aarch64"
        assert target.device.name.startswith(f"Raspberry Pi {4 + pi5}")
        assert target.device.processor == ("Cortex-A76" if pi5 else "Cortex-A72")
        assert ("asimddp" in target.device.features) == pi5
        assert all(timing.runs >= 6 for timing in target.time([network(), network(int8=True)], 0))
        assert_computes_like_this_machine(target)


def test_open_sizes_come_from_the_caller_or_the_card():
    shape = ("batch", 3, "height", "width")
    card = ModelCard(preprocessing=Preprocessing(size=(8, 8), mean=(0, 0, 0), std=(1, 1, 1)))
    with open_target("cpu", 2) as target:
        with pytest.raises(ModelError, match="Pass --size"):
            target.time([network(shape=shape)], 0)
        assert target.time([network(shape=shape)] * 2, 0, (8, 8))[1].runs
        assert target.time([network(shape=shape, card=card)], 0)[0].runs


def test_fp16_on_a_cpu_is_not_clean():
    with open_target("cpu", 1) as target:
        assert "ran in fp32" in target.time([network(card=ModelCard(precision="fp16"))], 0)[0].problems[0]


def test_the_key_follows_what_changes_timings():
    with open_target("cpu", 1) as target:
        key = target.device.key
        assert target.device.model_copy(update={"remote": True, "cores": 99}).key == key
        for change in ({"threads": 2}, {"onnxruntime": "1.10.0"}, {"power_mode": "15W"}):
            assert target.device.model_copy(update=change).key != key


def test_a_missing_provider_is_an_error_not_a_fallback(python36):
    with pytest.raises(TargetError, match="no cuda provider"):
        target_on(python36, "cuda")


@pytest.mark.parametrize(
    ("spec", "threads", "message"),
    [
        ("gpu", 1, "Unknown target"),
        ("cpu", 0, "--threads"),
        ("pi4", 1, "bundle"),
        ("profile.json", 1, "bundle"),
    ],
)
def test_bad_targets(spec, threads, message):
    with pytest.raises(InputError, match=message):
        open_target(spec, threads)
