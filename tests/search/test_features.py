"""Recovery that also matches what the original's last layer reads."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from edgesel.api.opening import ModelOptions
from edgesel.api.preparation import prepare_model
from edgesel.graph.plan import Plan
from edgesel.recovery.distillation import RECIPES, distil
from edgesel.recovery.features import (
    feature_head,
    feature_loss,
    kept_features,
    run_with_features,
)
from edgesel.recovery.teacher import TeacherCache
from tests.parts import unit


def features_of(network, teacher):
    inputs = teacher.inputs(np.arange(128), network.card.preprocessing)
    with torch.no_grad():
        return run_with_features(network, inputs, teacher.head)[-1]


def test_a_cut_of_the_last_channels_keeps_the_other_features_in_order(job, sensitivity):
    teacher, keep = sensitivity.teacher, job.channels.everything()
    keep[job.channels.layouts[teacher.head.source].tokens[[1, 4, 5]]] = False
    plan = job.channels.plan(keep)
    whole, kept = features_of(job.original, teacher), kept_features(job.channels, teacher.head, plan)
    assert kept.tolist() == [0, 2, 3, *range(6, whole.shape[1])]
    assert features_of(job.space.build(plan), teacher).shape[1] == len(kept)


def test_matching_features_brings_them_closer_than_scores_alone_do(job, sensitivity):
    teacher, groups = sensitivity.teacher, len(job.channels.groups)
    plan = job.channels.plan(sensitivity.keeping([8] * groups, ["magnitude"] * groups))
    cut, kept = sensitivity.parent.refitted(job.space, plan), kept_features(job.channels, teacher.head, plan)
    wanted = features_of(job.original, teacher)[:, kept]
    alone, matched = (
        feature_loss(
            features_of(distil(cut, teacher, RECIPES[2], lambda seen: seen / 2000, given), teacher), wanted
        )
        for given in (None, kept)
    )
    assert matched < 0.9 * alone


@pytest.mark.parametrize(
    ("matched", "images", "last"), [(True, 100, 8), (True, 1500, 16), (True, 3000, 32), (False, 100, 32)]
)
def test_a_short_recovery_with_features_takes_small_batches(job, sensitivity, matched, images, last):
    teacher, seen = sensitivity.teacher, []

    def done(count):
        seen.append(count)
        return count / images if len(seen) < 6 else 1

    distil(
        job.original,
        teacher,
        RECIPES[1],
        done,
        kept_features(job.channels, teacher.head, Plan()) if matched else None,
    )
    assert seen[-1] - seen[-2] == last


@pytest.mark.parametrize(("val_score", "expected"), [(97, True), (90, True), (60, False)])
def test_an_original_that_errs_on_train_as_on_val_has_more_to_learn(job, val_score, expected):
    train = job.data.train
    labels = np.where(np.arange(len(train)) % 10, train.labels, (train.labels + 1) % 3)
    teacher = TeacherCache(job.original, job.task, replace(train, labels=labels), 0)
    teacher.prepare(0)
    assert teacher.has_more_to_learn(val_score) == expected


@pytest.mark.parametrize(
    ("head", "width"),
    [
        ([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3)], 8),
        ([nn.Conv2d(8, 3, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()], 8),
        ([nn.Flatten(), nn.Linear(8 * 16 * 16, 3)], 8 * 16 * 16),
        ([nn.Conv2d(8, 3, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten()], None),
        ([nn.Conv2d(8, 3, 1)], None),
    ],
)
def test_only_a_classifier_whose_last_layer_mixes_channels_has_features(job, head, width):
    network = prepare_model(nn.Sequential(unit(3, 8, 1), *head), ModelOptions(size=16)).original
    _, *features = run_with_features(network, network.noise(), feature_head(network, job.task))
    assert [each.shape for each in features] == ([(2, width)] if width else [])
