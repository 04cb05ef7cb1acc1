"""NSGA-II, and the archive of non-dominated rows that it keeps from the first proposal to the last."""

import numpy as np
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.core.mutation import Mutation
from pymoo.core.population import Population
from pymoo.core.problem import Problem
from pymoo.operators.crossover.ux import UniformCrossover
from pymoo.operators.survival.rank_and_crowding import RankAndCrowding
from pymoo.optimize import minimize

from edgesel.searching.genetic.genome import LOSS, Genome
from edgesel.searching.genetic.greedy import greedy_rows
from edgesel.searching.settings import Settings


class Descendants(Problem):
    """Three objectives. The constraint spends the generations near the cost that is wanted next."""

    def __init__(self, genome: Genome, objective: int, least: float, goal: float) -> None:
        super().__init__(len(genome.upper), 3, n_ieq_constr=1, xl=genome.lower, xu=genome.upper, vtype=int)
        self.genome, self.objective, self.least, self.goal = genome, objective, least, goal
        self.seen: list[np.ndarray] = []

    def _evaluate(self, rows: np.ndarray, out: dict, *args: object, **kwargs: object) -> None:
        self.seen.append(rows.astype(int))
        out["F"] = self.genome.objectives(self.seen[-1])
        costs = out["F"][:, self.objective]
        out["G"] = np.maximum(costs - self.goal, self.least - costs) / self.goal


class StepMutation(Mutation):
    """Moves about three genes by one step, since neighbouring values are alike."""

    def _do(
        self,
        problem: Problem,
        rows: np.ndarray,
        *args: object,
        random_state: np.random.Generator,
        **_: object,
    ) -> np.ndarray:
        moves = random_state.choice([-1, 1], rows.shape) * (
            random_state.random(rows.shape) < 3 / rows.shape[1]
        )
        return np.clip(rows + moves, problem.xl, problem.xu).astype(int)


class Archive:
    def __init__(self, settings: Settings, seed: int) -> None:
        self.settings, self.random = settings, np.random.default_rng(seed)
        self.rows: np.ndarray | None = None

    def evolve(self, genome: Genome, objective: int, goal: float) -> np.ndarray:
        """Every row that meets the goal, least loss first; or, failing that, the nearest.

        The archive is scored again each time, since the parent and the predictors have changed.
        """
        settings, seeds = self.settings, greedy_rows(genome, objective, goal)
        earlier = np.clip(seeds if self.rows is None else self.rows, genome.lower, genome.upper)
        nearness = np.abs(np.log(genome.objectives(earlier)[:, objective] / goal))
        first = np.unique([*seeds, *earlier[np.argsort(nearness)[: settings.population]]], axis=0)
        problem = Descendants(genome, objective, settings.overshoot * goal, goal)
        algorithm = NSGA2(
            settings.population,
            sampling=first,
            crossover=UniformCrossover(),
            mutation=StepMutation(),
            eliminate_duplicates=False,
        )
        seed = int(self.random.integers(2**31))
        minimize(problem, algorithm, ("n_gen", settings.generations), seed=seed, copy_algorithm=False)
        rows = np.unique(np.concatenate([earlier, *problem.seen]), axis=0)
        everyone = Population.new(X=rows, F=genome.objectives(rows))
        survivors = RankAndCrowding().do(
            Problem(), everyone, n_survive=settings.archived, random_state=self.random
        )
        self.rows = survivors.get("X").astype(int)
        return meeting(genome, rows, objective, goal)


def meeting(genome: Genome, rows: np.ndarray, objective: int, goal: float) -> np.ndarray:
    scores = genome.objectives(rows)
    within = scores[:, objective] <= max(goal, 1.01 * scores[:, objective].min())
    return rows[within][np.argsort(scores[within, LOSS], kind="stable")]
