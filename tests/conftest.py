import os
from dataclasses import replace

import pytest
import torch
from PIL import Image

from edgesel.searching import pipeline

pytest_plugins = ["tests.clock", "tests.standins", "tests.shapes", "tests.parts", "tests.drawn_boxes"]
THREADS = torch.get_num_threads()


@pytest.fixture(autouse=True)
def same_threads():
    """Ultralytics gives PyTorch a thread for every core, and then the workers spin on each other."""
    torch.set_num_threads(THREADS)
    yield
    torch.set_num_threads(THREADS)


@pytest.fixture(scope="session", autouse=True)
def few_generations():
    """In whole searches, whose networks here have a handful of genes. NSGA-II's own tests run it in full."""
    real = pipeline._settings_for
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "_settings_for", lambda job: replace(real(job), generations=6))
        yield


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def ultralytics(tmp_path_factory):
    """Offline, and with settings of its own."""
    settings = tmp_path_factory.mktemp("yolo")
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=str(settings))
    originals = Image.open, torch.save
    import ultralytics.data.augment
    import ultralytics.nn.tasks

    Image.open, torch.save = originals
    return ultralytics
