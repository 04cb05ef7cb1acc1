"""NSGA-II, its archive and its predictors, on a device whose times follow a formula."""

import math
from dataclasses import replace

import numpy as np
import pytest
from pymoo.util.nds.non_dominated_sorting import find_non_dominated

from edgesel.graph.plan import Plan
from edgesel.searching.genetic.archive import Archive
from edgesel.searching.genetic.contest import contested
from edgesel.searching.genetic.genome import LATENCY, LOSS, PARAMETERS, Genome
from edgesel.searching.genetic.greedy import greedy_rows
from edgesel.searching.genetic.loss_predictor import Trials, fitted_weights
from edgesel.searching.genetic.proposer import Proposer
from edgesel.searching.goal import Goal
from edgesel.searching.rewrites import REWRITES
from edgesel.searching.rewrites.rewrite import Context
from edgesel.searching.settings import Settings
from edgesel.searching.steps import Cut
from tests.search.pretend_device import fitted, pretend_ms


@pytest.fixture(scope="module")
def latency(job):
    return fitted(job.space, 8)


@pytest.fixture(scope="module")
def genome(job, sensitivity, latency):
    criteria, sizes = {"saliency": 1.0, "klds": 1.0}, job.space.sizes(most=3)
    context = Context(job.space, sensitivity, job.space.whole, 8, sizes, 10.0, {"fp32": 0.0}, criteria)
    return Genome(context, latency, np.ones(len(REWRITES)))


def test_any_row_costs_what_its_plan_does(job, genome, latency):
    rows = np.random.default_rng(0).integers(genome.lower, genome.upper + 1, (20, len(genome.lower)))
    for row, scores in zip(rows, genome.objectives(rows), strict=True):
        plan = genome.plan(row)
        assert scores[PARAMETERS] == job.space.any_of(job.space.shape(plan)).size
        assert scores[LATENCY] == pytest.approx(latency.predict(job.space.shape(plan)))


def test_the_ga_meets_its_goal_with_no_more_loss_than_greedy_or_random_rows(job, genome, latency):
    goal = latency.predict(job.space.whole) / 3
    found = genome.objectives(Archive(Settings(), 0).evolve(genome, LATENCY, goal))[0]
    drawn = np.random.default_rng(0).integers(genome.lower, genome.upper + 1, (1500, len(genome.lower)))
    greedy, random = map(genome.objectives, (greedy_rows(genome, LATENCY, goal), drawn))
    assert found[LATENCY] <= goal and found[LOSS] <= greedy[greedy[:, LATENCY] <= goal, LOSS].min()
    assert found[LOSS] < random[random[:, LATENCY] <= goal, LOSS].min()


def test_the_archive_keeps_the_best_rows_of_earlier_goals(job, genome, latency):
    archive, whole = Archive(Settings(), 0), latency.predict(job.space.whole)
    first = genome.objectives(archive.evolve(genome, LATENCY, whole / 1.5))[0]
    archive.evolve(genome, LATENCY, whole / 8)
    kept = genome.objectives(archive.rows)
    best = kept[find_non_dominated(kept)]
    assert best[:, LATENCY].min() <= whole / 8 and best[:, LOSS].min() <= first[LOSS]


def test_klds_meets_saliency_at_the_same_widths_and_can_win(job, genome, latency, monkeypatch):
    genome = Genome(replace(genome.context, sizes=[None]), latency, genome.weights)
    row = Archive(Settings(), 0).evolve(genome, LATENCY, latency.predict(job.space.whole) / 3)[0]

    def judged(*distances):
        monkeypatch.setattr(genome.context.sensitivity.teacher, "distances", lambda *_: distances)
        contest = contested(genome, row)
        plan = genome.plan(contest.winner)
        assert job.space.shape(plan) == job.space.shape(genome.plan(row))
        return {name for counts in plan.removed_by.values() for name in counts}, contest.surprise

    (lost, worse), (won, better) = judged(1.0, 100.0), judged(100.0, 1.0)
    assert lost == {"saliency"} and "klds" in won and better < 0 < worse


def test_the_loss_predictor_learns_which_rewrite_recovers_better():
    prior, harms = fitted_weights([], retrained=False), np.eye(len(REWRITES))[[0, -1]]
    weights = fitted_weights([Trials(1.0, harms, np.array([3.0, 1.1]))] * 3, retrained=False)
    assert weights[0] / weights[-1] > 2 * prior[0] / prior[-1]


def test_proposals_save_what_was_asked_and_rivals_differ(job, sensitivity, latency):
    goal = Goal("latency", ["fp32"], ["saliency", "klds"], 60, 0, 0)
    proposer = Proposer(latency, None, goal, {"fp32": 0.0}, Settings())
    plans = [each.plan for each in proposer.propose(sensitivity, Cut(math.log(2), 1, [1], rivals=2), False)]
    times = [pretend_ms(job.space, job.space.shape(plan), 8) for plan in (Plan(), *plans)]
    assert len(plans) > 1 and plans[0] not in plans[1:]
    assert times[1] > times[0] / 2.6 and max(times[1:]) < times[0] / 1.85
