"""Models that read only the middle of their input."""

import pytest
import torch
from torch import nn

from edgesel.api.opening import ModelOptions
from edgesel.api.preparation import prepare_job, prepare_model
from edgesel.graph.network import mismatch
from edgesel.graph.plan import Plan
from edgesel.graph.storage import read_network, to_bytes
from edgesel.graph.surgery import window_of
from edgesel.onnx_io.files import card_in
from edgesel.onnx_io.running import Runtime
from edgesel.onnx_io.writing import write_onnx
from edgesel.recovery.confidence import as_confident
from edgesel.recovery.teacher import TeacherCache
from tests.shapes import SIDE


@pytest.mark.parametrize("frame", [(32, 32), (29, 26)])
def test_a_framed_network_is_the_original_on_the_middle_of_the_image(shapes, tmp_path, frame):
    network = prepare_model(shapes.model, ModelOptions()).space.build(Plan(size=(24, 24), frame=frame))
    images = torch.randn(3, 3, *frame, generator=torch.Generator().manual_seed(0))
    top, left = ((side - 24) // 2 for side in frame)
    expected = [shapes.model(images[..., top : top + 24, left : left + 24])]
    (stored := tmp_path / "network.safetensors").write_bytes(to_bytes(network))
    model = write_onnx(network)
    assert mismatch(expected, [read_network(stored)(images)]) < 1e-4
    assert mismatch(expected, Runtime(model)([images.numpy()])) < 1e-4
    assert card_in(model).preprocessing.size == frame
    assert window_of(prepare_model(stored, ModelOptions()).original) == (24, 24)
    assert model.graph.node[0].op_type == "Slice"


def test_a_model_with_one_size_written_into_it_keeps_that_size():
    model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 32 * 32, 3))
    assert prepare_model(model, ModelOptions(size=32)).space.sizes() == [None]


def test_sizes_after_the_first_need_no_capture(shapes):
    space = prepare_model(shapes.model, ModelOptions()).space
    assert space.accepts((28, 28))
    space._recapture = lambda size: pytest.fail("captured again")
    images = torch.randn(2, 3, 20, 20)
    assert mismatch([shapes.model(images)], [space.build(Plan(size=(20, 20)))(images)]) < 1e-4


@pytest.mark.parametrize("after", [nn.Identity(), nn.LogSoftmax(1)])
def test_a_cropped_classifier_is_made_as_confident_as_the_original(shapes, after):
    options = ModelOptions(size=SIDE, mean=(0.5,) * 3, std=(0.5,) * 3)
    job = prepare_job(nn.Sequential(shapes.model, after), shapes.folder, options, seed=0)
    teacher = TeacherCache(job.original, job.task, job.data.train, 0)
    teacher.prepare(0)
    cropped = job.space.build(Plan(size=(24, 24), frame=(32, 32)))
    (before, batch), (later, _) = (
        teacher.compare(each, 200) for each in (cropped, as_confident(cropped, teacher))
    )
    assert abs(job.task.gain(later, batch.taught) - 1) < 0.05 < abs(job.task.gain(before, batch.taught) - 1)
    assert (before[0].argmax(1) == later[0].argmax(1)).float().mean() > 0.98
