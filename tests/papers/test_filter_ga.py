import math
from itertools import pairwise

import numpy as np
import pytest
from pymoo.core.population import Population

from edgesel.selection.filter_ga import Deletion, evolve, paper_algorithm
from edgesel.selection.racing import FIRST_LAP, Race

WIDTHS, COUNTS = (32, 64, 64), (5, 10, 10)


def low_filters_are_useless(removals):
    return [-sum(map(sum, removal)) for removal in removals]


def population_of(genomes):
    return Population.new(X=np.array(genomes), F=np.arange(len(genomes), dtype=float)[:, None])


@pytest.fixture
def problem():
    return Deletion(WIDTHS, COUNTS, low_filters_are_useless)


def test_the_tournament_really_has_seven_entrants(problem):
    selection, population = paper_algorithm(25).mating.selection, population_of(np.zeros((50, 25)))
    ranks = selection.do(problem, population, 5000, 2, to_pop=False, random_state=np.random.default_rng(0))
    # The best of k drawn from ranks 0 to 49 averages 51 / (k + 1) - 1: 6.29 for six, 4.67 for eight.
    assert ranks.mean() == pytest.approx(51 / 8 - 1, abs=0.2)


def test_crossover_and_mutation_have_the_papers_rates(problem):
    mating, rng = paper_algorithm(25).mating, np.random.default_rng(0)
    parents = population_of([[1] * 25, [2] * 25])
    children = mating.crossover(problem, [parents] * 2000, random_state=rng)
    before = children.get("X")
    cuts = (np.diff(before) != 0).sum(1)
    assert cuts.max() == 1 and cuts.mean() == pytest.approx(0.85, abs=0.03)
    changed = (mating.mutation(problem, children, random_state=rng).get("X") != before).sum(1)
    assert changed.max() == 1 and changed.mean() == pytest.approx(0.2, abs=0.03)


def test_zero_deletes_nothing_and_duplicates_count_once():
    problem = Deletion((8, 8), (3, 4), low_filters_are_useless)
    assert problem.removal(np.array([8, 0, 8, 3, 1, 0, 3])) == ((7,), (0, 2))


def test_a_thousand_candidates_of_the_exact_size_improve_on_chance():
    tried = []

    def fitness(removals):
        tried.extend(removals)
        return low_filters_are_useless(removals)

    evolution = evolve(WIDTHS, COUNTS, fitness)
    assert len(tried) == 1000 and {tuple(map(len, removal)) for removal in tried} == {COUNTS}
    assert all(before <= after for before, after in pairwise(evolution.best))
    assert low_filters_are_useless([evolution.winner]) == [max(low_filters_are_useless(tried))]
    assert evolution.best[-1] > 0.6 * evolution.mean[0]
    assert evolve(WIDTHS, COUNTS, fitness) == evolution != evolve(WIDTHS, COUNTS, fitness, seed=1)


def test_without_repair_fitness_rewards_deleting_less():
    winner = evolve(WIDTHS, COUNTS, lambda batch: [-sum(map(len, r)) for r in batch], exact=False).winner
    assert sum(map(len, winner)) < sum(COUNTS) - 5


def test_a_single_gene_and_an_untouched_group():
    assert evolve((4, 3), (1, 0), low_filters_are_useless).winner == ((0,), ())


def test_a_race_finds_the_best_and_scores_the_rest_on_little():
    examples, rng = 4000, np.random.default_rng(0)
    skills = rng.permutation(np.linspace(0.4, 0.8, 40))
    correct = (rng.random(examples) + 0.1 * rng.normal(size=(40, examples)) < skills[:, None]).astype(float)
    spent = []

    def scores(candidate, part):
        spent.append(len(correct[candidate, part]))
        return correct[candidate, part]

    race = Race(scores, examples)
    estimates, truth = np.array(race([*range(40)] * 2)[:40]), correct.mean(1)
    assert estimates.argmax() == truth.argmax() and math.isclose(estimates.max(), truth.max())
    assert np.abs(estimates - truth).mean() < 0.04
    assert 40 * FIRST_LAP < sum(spent) < 0.25 * correct.size
    before = sum(spent)
    assert race([3]) == [estimates[3]] and sum(spent) == before


def test_one_that_stopped_never_overtakes_a_later_leader():
    first = np.arange(4 * FIRST_LAP) < FIRST_LAP
    uneven = np.where(first, np.arange(len(first)) % 4 > 0, 1.0)  # behind at first, but not clearly
    rows = {"early leader": 0.5 + 0.3 * first, "stopped": 0.78 * first, "late leader": uneven}
    race = Race(lambda name, part: rows[name][part], len(first))
    race(["early leader", "stopped"])
    stopped, winner = race(["stopped", "late leader"])
    assert stopped == pytest.approx(0.575 - 0.02) and winner == rows["late leader"].mean()
