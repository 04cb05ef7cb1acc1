"""A detector, from its data.yaml to a file that other programs load."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

import edgesel
from edgesel.api.opening import ModelOptions
from edgesel.api.preparation import prepare_job
from edgesel.candidates.sensitivity import Sensitivity
from edgesel.core.errors import InputError
from edgesel.graph.network import mismatch
from edgesel.graph.plan import Plan
from edgesel.graph.resizing import at_size
from edgesel.recovery.detector_teacher import teacher_for
from tests.drawn_boxes import HEIGHT, NAMES, WIDTH, draw, finder
from tests.graph.checks import Model, captured, conv


@pytest.fixture(scope="module")
def result(drawn, tmp_path_factory):
    return edgesel.search(
        drawn.model, drawn.data, budget="25s", max_drop=3, threads=1, output=tmp_path_factory.mktemp("run")
    )


@pytest.fixture(scope="module")
def exported(result):
    return edgesel.export(result, result.run / "model.onnx").path


@pytest.fixture(scope="module")
def job(drawn):
    return prepare_job(drawn.model, drawn.data, ModelOptions(), seed=0)


def work(network):
    examples = network.examples
    return sum(examples[x.name][0].numel() * examples[x.reads[1]][0].numel() for x in network.graph.layers)


def test_a_search_keeps_the_map_and_does_less_work(result):
    original, chosen = result.original, result.chosen
    assert (result.task, result.metric) == ("boxes", "mAP50-95") and original.val_accuracy > 70
    assert chosen.val_drop <= 3 and chosen.test_drop <= 5
    assert chosen.parameters < original.parameters
    assert work(edgesel.load(result)) < 0.7 * work(edgesel.load(result, pick="original"))
    assert f"mAP50 on val is {chosen.val_breakdown.companion.after:.2f}" in " ".join(result.accuracy)


def test_bench_and_ultralytics_score_the_file_as_the_run_did(result, exported, drawn, ultralytics, tmp_path):
    scored = edgesel.bench(exported, data=drawn.data, seconds=0.1)
    assert (scored.metric, scored.models[0].accuracy) == (
        "mAP50-95",
        pytest.approx(result.chosen.test_accuracy),
    )
    model = ultralytics.YOLO(exported)
    found = model.val(data=drawn.data, plots=False, workers=0, project=tmp_path, device="cpu")
    assert list(model.names.values()) == NAMES
    assert 100 * found.box.map == pytest.approx(result.chosen.val_accuracy, abs=1)
    graph = onnx.load(exported).graph
    assert (graph.input[0].name, graph.output[0].name) == ("images", "output0")


def test_ultralytics_keeps_the_size_of_a_file_for_any_batch(result, drawn, ultralytics, tmp_path):
    file = edgesel.export(result, tmp_path / "any.onnx", dynamic_batch=True).path
    (found,) = ultralytics.YOLO(file).predict(drawn.data.parent / "images" / "val" / "000.png")
    assert sorted(found.boxes.cls.tolist()) == sorted(draw(120, 1)[1][0][:, 4])


def test_the_example_finds_the_objects_in_a_larger_frame(exported):
    example = runpy.run_path(str(Path(__file__).parents[2] / "deploy" / "infer.py"))
    (image,), (boxes,) = draw(1, 5)
    frame = Image.fromarray(image).resize((4 * WIDTH, 4 * HEIGHT))
    found = sorted(example["detect"](*example["load"](str(exported)), frame), key=lambda each: each[2][0])
    assert [label for label, _, _ in found] == boxes[:, 4].tolist()
    np.testing.assert_allclose(
        [corners for *_, corners in found], boxes[:, :4] / ((WIDTH, HEIGHT) * 2), atol=0.06
    )


def test_the_report_shows_each_class_and_the_boxes_that_changed(result):
    page = (result.run / "report.html").read_text()
    assert (
        "AP50-95 per class" in page and "Images whose boxes changed" in page and '<svg class="after"' in page
    )


def test_the_sizes_leave_out_the_padding_and_bring_their_own_cells(job):
    assert job.space.ladder[:2] == [None, (HEIGHT, WIDTH)]
    smaller = Plan(size=(32, 48))
    there = job.space.build(smaller, job.original.weights, Plan())
    back = job.space.build(Plan(), there.weights, smaller)
    for network in (there, back):
        assert mismatch([job.module(*network.noise())], network.run(network.noise())) < 1e-4


def test_a_graph_that_editing_would_get_wrong_is_captured_again():
    model = Model(lambda m, x: m.layer(x)[..., : x.shape[3] // 2] / x.shape[2], layer=conv(3, 4))
    smaller, images = at_size(captured(model), model, (4, 6)), torch.randn(3, 3, 4, 6)
    assert mismatch([model(images)], smaller.run([images])) < 1e-6


def test_views_keep_their_boxes_on_the_objects(job):
    teacher = teacher_for(job.space, job.task, job.data.train, 0)
    batch = next(teacher.stream(job.original.card.preprocessing.at((HEIGHT, WIDTH)), 24))
    shares = [
        float(
            (image[int(label), round(top) : round(bottom), round(left) : round(right)] > 0.6).float().mean()
        )
        for image, boxes in zip(batch.inputs[0], batch.labels.tolist(), strict=True)
        for left, top, right, bottom, label, _ in boxes
        if label >= 0
    ]
    assert len(shares) > 30 and min(shares) > 0.55


def test_a_class_that_the_data_never_labels_is_not_taught_away(drawn, tmp_path):
    home = shutil.copytree(drawn.data.parent, tmp_path / "set")
    for file in home.glob("labels/*/*.txt"):
        file.write_text("".join(line for line in file.read_text().splitlines(True) if line[0] == "0"))
    job = prepare_job(drawn.model, home, ModelOptions(), seed=0)
    assert any("is of square" in note for note in job.notes)
    batch = next(
        teacher_for(job.space, job.task, job.data.train, 0).stream(job.original.card.preprocessing, 8)
    )
    output = batch.taught[0].requires_grad_()
    job.task.loss([output], [], batch.labels).backward()
    assert output.grad[:, 4].any() and not output.grad[:, 5].any()


def test_the_predicted_harm_of_a_relu_ranks_the_blocks_as_measured(job):
    teacher = teacher_for(job.space, job.task, job.data.train, 0)
    sensitivity = Sensitivity(job.space, job.original, Plan(), teacher, 64)
    blocks, costs = job.channels.activations, sensitivity.statistics.simpler_costs
    predicted = [sum(costs[node] for node in nodes) for nodes in blocks.values()]
    children = [sensitivity.parent.repaired(job.space, teacher, Plan(rectified=[name])) for name in blocks]
    assert all(any(node.kind == "relu" for node in child.graph.nodes) for child in children)
    measured = teacher.distances(job.original, children, 64)
    assert np.corrcoef(np.log(predicted), np.log(measured))[0, 1] > 0.6


def test_without_labels_the_originals_boxes_are_the_truth(drawn, tmp_path):
    photos = shutil.copytree(drawn.data.parent / "images" / "val", tmp_path / "photos")
    options = {"task": "boxes", "method": "saliency", "repair": True}
    light, deep = (
        edgesel.select(
            drawn.model,
            photos,
            remove=share,
            output=tmp_path / share,
            **options,
        )
        for share in ("5%", "70%")
    )
    assert (light.task, light.metric, light.original.val_accuracy) == (
        "boxes",
        "agreement with the original",
        100,
    )
    assert light.chosen.val_accuracy > deep.chosen.val_accuracy + 10


def test_a_detector_that_does_not_suit_the_data_is_refused(drawn, shapes):
    with pytest.raises(InputError, match="about that of guessing"):
        edgesel.search(finder().eval(), drawn.data)
    with pytest.raises(InputError, match=r"has boxes, but the model's first output is not \(N, 4 \+ classes"):
        edgesel.search(shapes.model, drawn.data)
