"""Searches on real Dask worker processes, on loopback."""

import pickle
import shutil
import signal
import socket
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from distributed import Client

import edgesel
from edgesel.candidates.builder import Builder
from edgesel.candidates.cluster import Cluster
from edgesel.data.reading import open_data
from edgesel.onnx_io.files import card_in
from edgesel.onnx_io.running import Runtime
from edgesel.runs.folder import open_run
from edgesel.runs.model_files import stored_model


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"tcp://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture
def cluster(tmp_path):
    """The scheduler's address and two workers, each in a folder of its own."""
    address, dask = free_address(), [sys.executable, "-m", "dask"]
    quiet = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = [*dask, "worker", address, "--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", *quiet]
    commands = [
        [*dask, "scheduler", "--host", address, *quiet],
        *[[*worker, "--preload", "edgesel.candidates.worker"]] * 2,
    ]
    processes = [subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) for command in commands]
    try:
        with Client(address, timeout=60) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def assert_valid_front(result, val):
    run = open_run(result.run)
    assert result.chosen.network != "original" and result.chosen.val_drop <= 3
    for entry in result.front:
        model = stored_model(run, entry)
        logits = Runtime(model)(val.inputs(np.arange(len(val)), card_in(model).preprocessing))[0]
        assert 100 * np.mean(logits.argmax(1) == val.labels) == pytest.approx(entry.val_accuracy)


def test_a_search_outlives_a_worker_and_shares_no_disk(cluster, shapes, tmp_path, monkeypatch):
    address, (_, victim, _) = cluster
    folder = shutil.copytree(shapes.folder, tmp_path / "data", ignore=shutil.ignore_patterns("test"))
    give, build, delivered, made_here = Cluster.given, Builder.build, [], []

    def given_then_hidden(self, builder):
        executor, train = give(self, builder), builder.converter.teacher.split
        preprocessing = builder.space.channels.network.card.preprocessing
        train.inputs(np.arange(len(train)), preprocessing)  # into our cache
        shutil.rmtree(folder)
        return executor

    def killing_midway(self, requests, workers, deadline, real=Cluster._turn):
        if delivered and len(requests) == 2 and victim.poll() is None:
            threading.Timer(requests[0].seconds / 2, victim.kill).start()
        results = real(self, requests, workers, deadline)
        delivered.append([result is not None for result in results])
        return results

    monkeypatch.setattr(Cluster, "given", given_then_hidden)
    monkeypatch.setattr(Cluster, "_turn", killing_midway)
    monkeypatch.setattr(
        Builder, "build", lambda self, request: made_here.append(request) or build(self, request)
    )
    result = edgesel.search(
        shapes.model,
        folder,
        budget="30s",
        max_drop=3,
        minimize="parameters",
        scheduler=address,
        output=tmp_path / "run",
    )
    loss = [sorted(turn) for turn in delivered].index([False, True])
    assert victim.poll() == -signal.SIGKILL and [True] in delivered[loss:]
    assert not any(request.seconds for request in made_here)
    assert_valid_front(result, open_data(shapes.folder).val)


def test_a_search_goes_on_here_when_the_scheduler_dies(cluster, shapes, tmp_path, monkeypatch):
    address, (scheduler, *_) = cluster
    real = Cluster._turn
    monkeypatch.setattr(Cluster, "_turn", lambda *arguments: (real(*arguments), scheduler.kill())[0])
    result = edgesel.search(
        shapes.model, shapes.folder, budget="25s", max_drop=3, scheduler=address, output=tmp_path / "run"
    )
    assert scheduler.poll() is not None and result.chosen.parameters < result.original.parameters
    assert_valid_front(result, open_data(shapes.folder).val)


def test_a_missing_scheduler_is_named_with_the_cure(shapes, tmp_path, monkeypatch):
    monkeypatch.setattr("edgesel.candidates.cluster.CONNECT_SECONDS", 1)
    with pytest.raises(edgesel.InputError, match="Start one with `dask scheduler`"):
        edgesel.search(shapes.model, shapes.folder, scheduler=free_address(), output=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_packed_dataset_leaves_the_rest_of_its_tensor_behind():
    images = torch.randn(400, 3, 16, 16)
    train = open_data(torch.utils.data.TensorDataset(images, torch.arange(400) % 2)).train
    sent = pickle.dumps(train.subset(np.arange(4)).packed())
    assert len(sent) < images.nbytes / 20
    np.testing.assert_array_equal(
        *(each.inputs(np.arange(4), None)[0] for each in (pickle.loads(sent), train))
    )
