"""NSGA-II over predicted loss, parameters and latency, concentrated around one goal."""

from itertools import product

import numpy as np
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.core.mutation import Mutation
from pymoo.core.problem import Problem
from pymoo.operators.crossover.ux import UniformCrossover
from pymoo.optimize import minimize

from edgesel.evolution.genome import ORDER, PRECISION, SIZE, WIDTHS, Genome

LOSS, PARAMETERS, LATENCY = range(3)
POPULATION, GENERATIONS = 48, 30
OVERSHOOT = 0.85  # candidates this far past the goal still breed
MOST_STEPS = 24


class Descendants(Problem):
    def __init__(self, genome: Genome, objective: int, goal: float) -> None:
        super().__init__(n_var=len(genome.upper), n_obj=3, n_ieq_constr=1, xl=0, xu=genome.upper, vtype=int)
        self.genome, self.objective, self.goal = genome, objective, goal
        self.seen: list[np.ndarray] = []

    def _evaluate(self, rows: np.ndarray, out: dict, *args: object, **kwargs: object) -> None:
        self.seen.append(rows.astype(int))
        out["F"] = self.genome.objectives(self.seen[-1])
        share = out["F"][:, self.objective] / self.goal
        out["G"] = np.maximum(share - 1, OVERSHOOT - share)


class Nudge(Mutation):
    """Moves about two genes by one step, since neighbouring values are alike."""

    def _do(
        self,
        problem: Problem,
        rows: np.ndarray,
        *args: object,
        random_state: np.random.Generator,
        **kwargs: object,
    ) -> np.ndarray:
        moves = random_state.choice([-1, 1], rows.shape) * (
            random_state.random(rows.shape) < 2 / rows.shape[1]
        )
        return np.clip(rows + moves, 0, problem.xu).astype(int)


def evolve(genome: Genome, objective: int, goal: float, seed: int) -> np.ndarray:
    """Every candidate found that meets the goal, least loss first; or, failing that, the nearest."""
    problem = Descendants(genome, objective, goal)
    seeds = np.unique([*greedy_rows(genome, objective, goal), *uniform_rows(genome)], axis=0)
    algorithm = NSGA2(
        POPULATION, sampling=seeds, crossover=UniformCrossover(), mutation=Nudge(), eliminate_duplicates=False
    )
    minimize(problem, algorithm, ("n_gen", GENERATIONS), seed=seed, copy_algorithm=False)
    return meeting(genome, np.unique(np.concatenate(problem.seen), axis=0), objective, goal)


def meeting(genome: Genome, rows: np.ndarray, objective: int, goal: float) -> np.ndarray:
    scores = genome.objectives(rows)
    within = scores[:, objective] <= max(goal, 1.01 * scores[:, objective].min())
    return rows[within][np.argsort(scores[within, LOSS], kind="stable")]


def _starts(genome: Genome) -> np.ndarray:
    """The parent at each size and precision, in the order that has served best."""
    rows = np.zeros(((genome.upper[SIZE] + 1) * (genome.upper[PRECISION] + 1), len(genome.upper)), int)
    rows[:, [SIZE, PRECISION]] = list(product(*(range(genome.upper[gene] + 1) for gene in (SIZE, PRECISION))))
    rows[:, ORDER] = genome.costs.sum((1, 2)).argmin()
    return rows


def uniform_rows(genome: Genome) -> np.ndarray:
    """The same share of every group."""
    shares = np.linspace(0.2, 1, 17)[:, None, None]
    widths = np.abs(genome.widths - shares * genome.widths[:, :1]).argmin(2)
    rows = _starts(genome).repeat(len(shares), 0)
    rows[:, WIDTHS : genome.branches.start] = np.tile(widths, (len(rows) // len(shares), 1))
    return rows


def greedy_rows(genome: Genome, objective: int, goal: float) -> list[np.ndarray]:
    """From each start, take the cuts that save most for their loss, with and without dropping branches."""
    found = []
    for start, last_gene in product(_starts(genome), {genome.branches.start, len(genome.upper)}):
        row = start.copy()
        for _ in range(MOST_STEPS):
            now = genome.objectives(row[None])[0]
            moves = [
                (gene, row[gene] + by)
                for gene in range(WIDTHS, last_gene)
                for by in (1, 2, 4)
                if row[gene] + by <= genome.upper[gene]
            ]
            if now[objective] <= goal or not moves:
                break
            genes, values = np.array(moves).T
            options = np.tile(row, (len(moves), 1))
            options[np.arange(len(moves)), genes] = values
            change = genome.objectives(options) - now
            missing, saved = now[objective] - goal, -change[:, objective]
            price = np.where(saved > 0, change[:, LOSS] / np.clip(saved, 1e-12, missing), np.inf)
            taken = 0.0
            for move in np.argsort(price):
                if not np.isfinite(price[move]) or (taken and taken + saved[move] > missing / 3):
                    break
                if options[move, genes[move]] > row[genes[move]]:
                    row[genes[move]], taken = values[move], taken + saved[move]
            if not taken:
                break
        found.append(row)
    return found
