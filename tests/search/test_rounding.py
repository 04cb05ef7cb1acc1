"""Recovery through INT8's rounding."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch import nn

import edgesel
from edgesel.api.opening import ModelOptions
from edgesel.api.preparation import prepare_job
from edgesel.candidates.builder import Builder, Request
from edgesel.candidates.converter import Converter
from edgesel.candidates.evaluator import Evaluator
from edgesel.graph.plan import Plan
from edgesel.onnx_io.running import Runtime
from edgesel.recovery.distillation import RECIPES
from edgesel.recovery.rounding import rounding
from edgesel.recovery.teacher import TeacherCache
from edgesel.searching.steps import Cut
from tests.shapes import draw, trained

INT8 = Plan(precision="int8")


class Enough(Exception):
    pass


def smooth():
    model = nn.Sequential(
        *(layer for inputs in (3, 16, 16) for layer in (nn.Conv2d(inputs, 16, 3, 2, 1), nn.SiLU())),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 3)),
    )
    model.pretrained_cfg = {"input_size": (3, 32, 32), "mean": (0.5,) * 3, "std": (0.5,) * 3}
    return model


@pytest.fixture(scope="module")
def coarse():
    """One huge channel that nothing reads leaves the others a few steps each."""
    model = trained(smooth, *draw(300, 0)[:2], steps=300)
    model[2].bias.data[0], model[4].weight.data[:, 0] = 4000, 0
    return model


@pytest.fixture(scope="module")
def teacher(coarse, shapes):
    job = prepare_job(coarse, shapes.folder, ModelOptions(), seed=0)
    return job, TeacherCache(job.original, job.task, job.data.train, 0)


@pytest.mark.parametrize("symmetric", [False, True])
def test_training_rounds_as_the_int8_file_does(teacher, symmetric):
    job, cache = teacher
    converter, inputs = (
        Converter(cache, symmetric),
        cache.inputs(np.arange(64), job.original.card.preprocessing),
    )
    (shipped,) = Runtime(converter.convert(job.original, INT8))([x.numpy() for x in inputs])
    with torch.no_grad():
        plain, rounded = (
            np.abs(job.original.run(inputs, rounding(grids))[0].numpy() - shipped).mean()
            for grids in ({}, converter.grids(job.original, INT8))
        )
    assert rounded < plain / 3


def test_float_layers_are_not_rounded(teacher):
    job, cache = teacher
    first, _, third, _ = (layer.name for layer in job.original.graph.layers)
    grids = Converter(cache, False).grids(job.original, INT8.having(float_layers=2))
    assert third in grids and first not in grids


def test_it_mends_what_training_in_float_cannot(teacher):
    job, cache = teacher
    converter = Converter(cache, False)
    builder = Builder(
        job.space, converter, Evaluator(converter.convert(job.original, Plan()), job.task, job.data.val)
    )
    in_float, rounded = (
        builder.build(Request(job.original, INT8, RECIPES[2], 3, {}, rounded)).evaluation.score
        for rounded in (False, True)
    )
    assert rounded > in_float + 25


@pytest.mark.parametrize("lossy", [False, True])
def test_a_search_trains_through_rounding_only_where_that_loses_much(lossy, coarse, shapes, tmp_path):
    model = coarse if lossy else shapes.model

    def one_cut(log, *_):
        assert log.cut(log.incumbent, Cut(0.2, 0.1, [1], resize=False))
        raise Enough

    with (
        patch.object(Converter, "grids", autospec=True, side_effect=Converter.grids) as grids,
        patch("edgesel.searching.pipeline.follow_schedule", one_cut),
        pytest.raises(Enough),
    ):
        edgesel.search(model, shapes.folder, precision="int8", budget=10, output=tmp_path / "run")
    assert grids.called == lossy
