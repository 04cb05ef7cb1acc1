"""Factors, simpler activations and constant gates: what each is predicted to cost, and what it does."""

import numpy as np
import pytest
import torch
from torch import nn

import edgesel
from edgesel.api.opening import ModelOptions
from edgesel.api.preparation import prepare_job
from edgesel.candidates.sensitivity import Sensitivity
from edgesel.graph.factors import joined
from edgesel.graph.network import mismatch
from edgesel.graph.plan import Plan
from edgesel.graph.storage import read_network, to_bytes
from edgesel.latency.model import genes
from edgesel.onnx_io.parity import verified_onnx
from edgesel.recovery.distillation import RECIPES, distil
from edgesel.recovery.teacher import TeacherCache
from tests.shapes import draw, trained


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 16, (5, 3), (2, 1), (4, 1), dilation=(2, 1))
        self.expand, self.depthwise = nn.Conv2d(16, 32, 1), nn.Conv2d(32, 32, 3, 1, 1, groups=32)
        self.gate = nn.Sequential(nn.Conv2d(32, 8, 1), nn.SiLU(), nn.Conv2d(8, 32, 1), nn.Sigmoid())
        self.project, self.last = nn.Conv2d(32, 16, 1), nn.Conv2d(16, 32, 3, 2)
        self.head, self.bend = nn.Linear(32, 3), nn.SiLU()
        self.pretrained_cfg = {"input_size": (3, 32, 32), "mean": (0.5,) * 3, "std": (0.5,) * 3}

    def forward(self, x):
        x = self.bend(self.stem(x))
        y = self.bend(self.depthwise(self.bend(self.expand(x))))
        x = x + self.project(y * self.gate(y.mean((2, 3), keepdim=True)))
        return self.head(self.bend(self.last(x)).mean((2, 3)))


@pytest.fixture(scope="module")
def gated(shapes):
    torch.manual_seed(0)
    job = prepare_job(trained(Gated, *draw(300, 0)[:2], steps=120), shapes.folder, ModelOptions(), seed=0)
    teacher = TeacherCache(job.original, job.task, job.data.train, 0)
    teacher.prepare(0)
    return Sensitivity(job.space, job.original, Plan(), teacher, 128)


def child(sensitivity, plan):
    return sensitivity.parent.repaired(sensitivity.space, sensitivity.teacher, plan)


def distances(sensitivity, *children):
    return sensitivity.teacher.distances(sensitivity.network, children, 200)


def test_factors_of_full_rank_are_the_layer_whatever_its_stride_and_padding(gated):
    network, inputs = child(gated, Plan(ranks={"stem": 15, "last": 48})), gated.network.noise()
    assert len(network.graph.layers) == len(gated.network.graph.layers) + 2
    assert mismatch(gated.network.run(inputs), network.run(inputs)) < 1e-2  # float32, through two solves


def test_a_lower_rank_costs_more_and_loses_less_than_a_plain_svd(sensitivity):
    name, ranks = "stem.1.0", (2, 4, 8, 32)
    measured = distances(sensitivity, *(child(sensitivity, Plan(ranks={name: rank})) for rank in ranks))
    assert measured == sorted(measured, reverse=True)
    assert np.corrcoef(np.log(sensitivity.ranks[name][list(ranks)]), np.log(measured))[0, 1] > 0.9

    plain = sensitivity.space.build(Plan())
    weight = plain.weights[f"{name}.weight"].data.movedim(3, 1)
    left, values, right = torch.linalg.svd(weight.flatten(2).flatten(0, 1), full_matrices=False)
    weight.copy_((left[:, :4] * values[:4] @ right[:4]).view(weight.shape))
    assert measured[1] < distances(sensitivity, plain)[0] / 2


@pytest.mark.parametrize("recipe", [RECIPES[1], RECIPES[3]])
def test_trained_factors_can_be_stored_resized_joined_and_cut_again(job, sensitivity, recipe, tmp_path):
    space, groups = job.space, len(job.channels.groups)
    plan = job.channels.plan(sensitivity.keeping([24] * groups, ["saliency"] * groups))
    plan = plan.having(ranks={"stem.0.0": 4, "last.0": 16})
    network = distil(child(sensitivity, plan), sensitivity.teacher, recipe, lambda seen: seen / 100)
    (tmp_path / "stored").write_bytes(to_bytes(network))
    network, inputs = read_network(tmp_path / "stored"), network.noise()
    verified_onnx(network)
    assert network.size == space.workload(None).parameters(*genes(space, [space.shape(plan)]))[0]
    assert joined(network, plan.ranks).graph == space.build(plan).graph
    assert mismatch(network.run(inputs), joined(network, plan.ranks).run(inputs)) < 1e-4
    assert space.build(plan.having(size=space.sizes()[1]), network.weights, plan).size == network.size

    again = child(Sensitivity(space, network, plan, sensitivity.teacher, 64), plan)
    assert mismatch(network.run(inputs), again.run(inputs)) < 1e-2


def test_a_saved_network_with_factors_is_a_model_like_any_other(sensitivity, shapes, tmp_path):
    edgesel.save(child(sensitivity, Plan(ranks={"last.0": 16})), path := tmp_path / "saved.safetensors")
    job = prepare_job(path, shapes.folder, ModelOptions(), seed=0)
    again = Sensitivity(
        job.space, job.original, Plan(), TeacherCache(job.original, job.task, job.data.train, 0), 64
    )
    name = next(iter(again.ranks))
    assert len(child(again, Plan(ranks={name: 4})).graph.layers) == len(sensitivity.network.graph.layers) + 2


def test_refitting_mends_most_of_what_relus_lose(gated):
    plan = Plan(rectified=list(gated.channels.activations))
    repaired = child(gated, plan)
    assert [node.kind for node in repaired.graph.nodes].count("silu") == 1  # the gate's
    plain, mended = distances(gated, gated.space.build(plan), repaired)
    assert mended < plain / 4


def test_a_constant_gate_leaves_no_pooling_and_beats_no_gate(gated):
    (gate,) = gated.channels.gates
    assert [each.name for each in gated.space.at(gated.space.sizes()[-1]).gates] == [gate.name]
    plan = Plan(ungated=[gate.name])
    folded, repaired = gated.parent.refitted(gated.space, plan), child(gated, plan)
    assert not {"mul", "sigmoid"} & {node.kind for node in repaired.graph.nodes}
    plain, constant, mended = distances(gated, gated.space.build(plan), folded, repaired)
    assert plain > constant > mended
    assert 0.2 < gated.statistics.simpler_costs[gate.result] / constant < 5
