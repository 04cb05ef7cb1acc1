"""A GPU that runs out of memory, played by convolutions that refuse large batches."""

import copy

import pytest
import torch
from torch.overrides import TorchFunctionMode

import edgesel
from edgesel.api.opening import ModelOptions
from edgesel.api.preparation import prepare_job
from edgesel.candidates.sensitivity import Sensitivity
from edgesel.graph.plan import Plan
from edgesel.recovery.distillation import RECIPES, distil
from edgesel.recovery.teacher import TeacherCache
from edgesel.training import devices


class SmallMemory(TorchFunctionMode):
    def __init__(self, images):
        super().__init__()
        self.images, self.refusals = images, 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func in (torch.conv2d, torch.ops.aten.conv2d.default):
            batch = (args[0] if args else kwargs["input"]).shape[0]
            if isinstance(batch, int) and batch > self.images:  # it is symbolic while being captured
                self.refusals += 1
                raise torch.OutOfMemoryError("CUDA out of memory")
        return func(*args, **kwargs)


@pytest.fixture(autouse=True)
def whole_batches(monkeypatch):
    monkeypatch.setattr(devices, "_halvings", 0)


def test_statistics_repair_and_recovery_each_shrink_their_batches(shapes):
    job = prepare_job(shapes.model, shapes.folder, ModelOptions(), seed=0)
    teacher = TeacherCache(job.original, job.task, job.data.train, 0)
    teacher.prepare(0)
    sensitivity = Sensitivity(job.space, job.original, Plan(), teacher, 128)
    stages = (
        lambda: Sensitivity(job.space, job.original, Plan(), teacher, 128).network,
        lambda: sensitivity.parent._rescaled_if_better(job.original, job.space, teacher, Plan()),
        lambda: sensitivity.parent._reconstructed(job.original, job.space, teacher, Plan()),
        lambda: distil(job.original, teacher, RECIPES[0], lambda seen: seen / 64),
    )
    for stage in stages:
        devices._halvings = 0
        with SmallMemory(16) as memory:
            network = stage()
        assert memory.refusals and teacher.loss_of(network, 64) < 2 * teacher.loss_of(job.original, 64) + 0.05


def test_training_goes_on_in_smaller_batches(shapes, tmp_path):
    with SmallMemory(8) as memory:
        edgesel.train(copy.deepcopy(shapes.model), shapes.folder, epochs=1, output=tmp_path / "tuned")
    assert memory.refusals and any(tmp_path.iterdir())


def test_a_model_that_never_fits_gets_a_cure(shapes):
    with SmallMemory(0), pytest.raises(edgesel.EdgeselError, match="--device cpu"):
        devices.with_smaller_batches(lambda: shapes.model(torch.zeros(devices.fitting(32), 3, 32, 32)))
