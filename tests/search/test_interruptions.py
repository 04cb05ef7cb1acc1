"""Nothing is lost when a search is stopped, or when its disk or its board is."""

import errno
import os
import signal
import subprocess
import sys

import onnxruntime
import pytest

import edgesel
from edgesel.core.errors import TargetError
from edgesel.runs.folder import open_run
from edgesel.targets.local import LocalTarget
from tests.standins import wait_until


def logged(folder):
    return (folder / "candidates.jsonl").read_text() if (folder / "candidates.jsonl").exists() else ""


def assert_exports(folder):
    written = edgesel.export(folder, folder.parent / "model.onnx", force=True)
    assert written.model.val_drop <= 3
    assert onnxruntime.InferenceSession(written.path).get_outputs()[0].shape == [1, 3]


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_stopped_search_exports_and_resumes(shapes, tmp_path, stop, code):
    folder = tmp_path / "run"
    command = [sys.executable, "-m", "edgesel", "search", *shapes.arguments, "--max-drop", "3", "-o", folder]
    model, settings = shapes.arguments[0], {"weights": shapes.weights, "output": folder, "resume": True}
    restore = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    with subprocess.Popen(
        [*command, "--budget", "1m"], stderr=subprocess.PIPE, text=True, preexec_fn=restore
    ) as search:
        try:
            wait_until(lambda: "original-int8" in logged(folder), "the baselines are logged")
            with pytest.raises(edgesel.InputError, match="Another search is writing"):
                edgesel.search(model, shapes.folder, max_drop=3, **settings)
            wait_until(lambda: '"network":"p' in logged(folder), "a pruned model is logged")
        finally:
            search.send_signal(stop)
        errors = search.communicate()[1]
    assert search.returncode == code and "Traceback" not in errors
    assert_exports(folder)

    with (folder / "candidates.jsonl").open("a") as log:
        log.write('{"id": "cut sho')
    before = open_run(folder).entries
    with pytest.raises(edgesel.InputError, match="another model, data, target or options"):
        edgesel.search(model, shapes.folder, max_drop=2, **settings)
    result = edgesel.search(model, shapes.folder, max_drop=3, budget="6s", **settings)
    after = open_run(folder).entries
    assert all(after[name].val_accuracy == entry.val_accuracy for name, entry in before.items())
    assert result.chosen.test_accuracy is not None
    assert_exports(folder)


def test_a_full_disk_leaves_a_run_that_exports(shapes, tmp_path, monkeypatch):
    folder, sync = tmp_path / "run", os.fsync

    def full(descriptor):
        if "original-int8" in logged(folder):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(edgesel.EdgeselError, match="No space left"):
        patch.setattr(os, "fsync", full)
        edgesel.search(shapes.model, shapes.folder, max_drop=3, output=folder)
    assert not list(folder.rglob("*.partial"))
    assert_exports(folder)


def test_a_lost_target_keeps_the_work(shapes, tmp_path, monkeypatch):
    folder, time = tmp_path / "run", LocalTarget.time

    def failing(*arguments):
        if "original-int8" in logged(folder):
            raise TargetError("The connection dropped.")
        return time(*arguments)

    monkeypatch.setattr(LocalTarget, "time", failing)
    with pytest.raises(TargetError, match=r"dropped.*--resume"):
        edgesel.search(shapes.model, shapes.folder, max_drop=3, output=folder)
    assert_exports(folder)
