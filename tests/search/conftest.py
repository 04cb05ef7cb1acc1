import pytest
import torch

from edgesel.api.opening import ModelOptions
from edgesel.api.preparation import prepare_job
from edgesel.candidates.sensitivity import Sensitivity
from edgesel.graph.plan import Plan
from edgesel.recovery.teacher import TeacherCache


@pytest.fixture(scope="module")
def job(shapes):
    return prepare_job(shapes.model, shapes.folder, ModelOptions(), seed=0)


@pytest.fixture(scope="module")
def sensitivity(job):
    torch.manual_seed(0)
    teacher = TeacherCache(job.original, job.task, job.data.train, 0)
    teacher.prepare(0)
    return Sensitivity(job.space, job.original, Plan(), teacher, 256)
