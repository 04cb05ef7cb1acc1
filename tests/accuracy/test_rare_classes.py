"""A total can stay high while one class is lost. Recall is checked on fresh images, without edgesel."""

import numpy as np
import pytest
import torch

import edgesel
from edgesel.api.opening import ModelOptions
from edgesel.api.preparation import prepare_job
from edgesel.cli.results import show_result
from edgesel.core.preprocessing import Preprocessing
from edgesel.data.images import ImageSplit
from edgesel.data.stores import ArrayStore
from edgesel.data.views import Views
from edgesel.recovery.teacher import TeacherCache
from edgesel.runs.folder import open_run
from edgesel.training.tasks import NO_CLASS
from tests.parts import SIDE, answers, inspector, line_of, plates, stored, trained


def sparks_found(result, folder, pick=None, at_edge=False):
    file = edgesel.export(result, folder / "model.onnx", pick=pick, force=True).path
    return 100 * np.mean(answers(file, plates((0, 0, 300), 5, at_edge)[0])[0].argmax(1) == 2)


def test_a_search_keeps_a_rare_class_and_names_it(line, tmp_path, capsys):
    result = edgesel.search(line.model, line.data, budget="12s", threads=1, output=tmp_path / "run")
    assert sparks_found(result, tmp_path, "original") > 95
    assert sparks_found(result, tmp_path) > 95
    assert result.chosen.parameters < result.original.parameters
    assert [(each.name, each.val_images, each.train_images) for each in result.scarce_classes] == [
        ("spark", 7, 7),
        ("stain", 13, 13),
    ]
    show_result(result, as_json=False)
    closing = " ".join(capsys.readouterr().out.split())
    assert "Too few val images to judge alone: spark (7), stain (13)" in closing
    assert "Its worst class on val is" in closing


def test_int8_leaves_room_for_a_rare_class(line, tmp_path):
    result = edgesel.search(line.model, line.data, budget="0.1s", output=tmp_path / "run")
    assert sparks_found(result, tmp_path, "original-int8") >= sparks_found(result, tmp_path, "original") - 1


def test_flaws_at_the_edge_are_not_cropped_away(tmp_path):
    line = line_of(tmp_path, at_edge=True)
    result = edgesel.search(line.model, line.data, budget="8s", threads=1, output=tmp_path / "run")
    entries = open_run(result).entries.values()
    assert any(entry.input_size != result.original.input_size for entry in entries)
    assert not any(entry.window for entry in entries)
    assert sparks_found(result, tmp_path, at_edge=True) > 95


def test_views_of_a_flaw_at_the_edge_often_keep_it_there_and_never_repeat_the_image():
    images, _ = plates((0, 0, 20), 0, at_edge=True)
    views = Views.of(ImageSplit.of(ArrayStore(images, "plates")), 8)
    how = Preprocessing(size=(SIDE, SIDE), mean=(0,), std=(1,))
    seen = views.inputs(np.arange(len(views)), how)[0].reshape(20, 8, SIDE, SIDE)
    assert (seen[:, 1:] != seen[:, :1]).any((2, 3)).all()
    assert ((seen[..., :2].max(2) > 0.7).all(2).sum(1) >= 4).all()


def test_a_wrong_std_is_noticed_though_the_total_stays_high(line, tmp_path):
    with pytest.raises(edgesel.InputError, match=r"about that of guessing.*--std"):
        edgesel.search(line.model, line.data, std=0.9, output=tmp_path / "run")


def test_recovery_sees_rare_images_often(line):
    job = prepare_job(line.model, line.data, ModelOptions(), seed=0)
    teacher = TeacherCache(job.original, job.task, job.data.train, 0)
    assert np.mean(teacher.strata_at(np.arange(200)) == 2) > 0.05


def test_a_mirrored_arrow_is_never_taught_its_old_label(tmp_path):
    def arrows(counts, seed):
        images, labels = plates((sum(counts),), seed)[0], np.repeat(range(3), counts)
        for row in range(-5, 6):
            images[labels > 0, 20 + row, 14 + 2 * abs(row) : 18 + 2 * abs(row)] = 200
        images[labels == 2] = images[labels == 2, :, ::-1]
        return images, labels

    model = trained(lambda: inspector(3), *arrows((200, 200, 200), 9), steps=100)
    data = stored(tmp_path / "arrows.npz", train=arrows((480, 10, 10), 0), val=arrows((96, 2, 2), 1))
    job = prepare_job(model, data, ModelOptions(), seed=0)
    teacher = TeacherCache(job.original, job.task, job.data.train, 0)
    teacher.flips = 1
    stream = teacher.stream(job.original.card.preprocessing, 64)
    batches = [next(stream) for _ in range(30)]
    labels = torch.cat([batch.labels for batch in batches])
    seen = torch.cat([model(batch.inputs[0]).argmax(1) for batch in batches])
    assert (labels == NO_CLASS).any() and (labels > 0).any()
    assert (seen == labels)[labels > 0].float().mean() > 0.99
