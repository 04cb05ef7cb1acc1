"""The genetic algorithm of Kim, Lee, Choi and Seo (2018): evolve which filters to delete."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from pymoo.algorithms.soo.nonconvex.ga import GA
from pymoo.core.mutation import Mutation
from pymoo.core.population import Population
from pymoo.core.problem import Problem
from pymoo.core.repair import Repair
from pymoo.core.survival import Survival
from pymoo.operators.crossover.pntx import SinglePointCrossover
from pymoo.operators.sampling.rnd import IntegerRandomSampling
from pymoo.operators.selection.tournament import TournamentSelection

from edgesel.core import progress

# The paper's Table 2.
GENERATIONS = 20
POPULATION = 50
TOURNAMENT = 7
CROSSOVER = 0.85
MUTATION = 0.2  # per child; per gene, it would redraw a fifth of every genome

Removal = tuple[tuple[int, ...], ...]  # the filters deleted from each group, sorted and counted from 0
Fitness = Callable[[list[Removal]], Sequence[float]]  # higher is better


@dataclass(frozen=True)
class Evolution:
    winner: Removal
    best: list[float]  # the fitness in each generation
    mean: list[float]


class Deletion(Problem):
    """Each group has `count` genes. A gene names a filter from 1; 0 names none, and duplicates count once."""

    def __init__(self, widths: Sequence[int], counts: Sequence[int], fitness: Fitness) -> None:
        super().__init__(n_var=sum(counts), n_obj=1, xl=0, xu=np.repeat(widths, counts), vtype=int)
        self.widths, self.fitness = widths, fitness
        self.parts = [slice(end - count, end) for count, end in zip(counts, accumulate(counts), strict=True)]

    def removal(self, genes: np.ndarray) -> Removal:
        return tuple(tuple(sorted({int(gene) - 1 for gene in genes[part] if gene})) for part in self.parts)

    def _evaluate(self, genomes: np.ndarray, out: dict, *args: Any, **kwargs: Any) -> None:
        out["F"] = -np.asarray(self.fitness([self.removal(genes) for genes in genomes]))


class ExactCount(Repair):
    """Redraw zeros and duplicates. Accuracy rewards them, so fewer filters would go than were asked."""

    def _do(self, problem: Deletion, genomes: np.ndarray, random_state: Any = None, **_: Any) -> np.ndarray:
        for part, width in zip(problem.parts, problem.widths, strict=True):
            for genes in genomes[:, part]:
                named, first = np.unique(genes, return_index=True)
                wasted = np.setdiff1d(np.arange(len(genes)), first[named > 0])
                unnamed = np.setdiff1d(np.arange(1, width + 1), named)
                genes[wasted] = random_state.choice(unnamed, len(wasted), replace=False)
        return genomes


class RedrawOneGene(Mutation):
    def _do(
        self, problem: Deletion, genomes: np.ndarray, *_: Any, random_state: Any = None, **__: Any
    ) -> Any:
        mutants, places = genomes.copy(), random_state.integers(problem.n_var, size=len(genomes))
        mutants[np.arange(len(genomes)), places] = random_state.integers(problem.xu[places].astype(int) + 1)
        return mutants


class ChildrenAndElite(Survival):
    """Children replace their parents, as in the paper; the best parent may take the worst child's place."""

    def _do(self, problem: Deletion, merged: Population, *_: Any, n_survive: Any = None, **__: Any) -> Any:
        loss = merged.get("F")[:, 0]  # parents first
        contenders = np.union1d(loss[:n_survive].argmin(), np.arange(len(merged))[-n_survive:])
        return merged[contenders[np.argsort(loss[contenders], kind="stable")[:n_survive]]]


def fittest_entrants(population: Population, entrants: np.ndarray, **_: Any) -> np.ndarray:
    """pymoo's own comparator reads two entrants, whatever the size of the tournament."""
    return entrants[np.arange(len(entrants)), population.get("F")[entrants, 0].argmin(1)]


def paper_algorithm(genes: int, exact: bool = True) -> GA:
    return GA(
        pop_size=POPULATION,
        sampling=IntegerRandomSampling(),
        selection=TournamentSelection(fittest_entrants, pressure=TOURNAMENT),
        crossover=SinglePointCrossover(prob=CROSSOVER if genes > 1 else 0.0),
        mutation=RedrawOneGene(prob=MUTATION),
        repair=ExactCount() if exact else None,
        survival=ChildrenAndElite(filter_infeasible=False),
        eliminate_duplicates=False,
    )


def evolve(
    widths: Sequence[int], counts: Sequence[int], fitness: Fitness, *, seed: int = 0, exact: bool = True
) -> Evolution:
    """Delete `counts[i]` of the `widths[i]` filters of each group, or at most that many unless `exact`."""
    problem = Deletion(widths, counts, fitness)
    algorithm = paper_algorithm(problem.n_var, exact)
    algorithm.setup(problem, termination=("n_gen", GENERATIONS), seed=seed)
    best, mean = [], []
    with progress.stage("Evolving", GENERATIONS) as advance:
        while algorithm.has_next():
            algorithm.next()
            scores = -algorithm.pop.get("F")
            best.append(float(scores.max()))
            mean.append(float(scores.mean()))
            progress.status(f"best {best[-1]:.2f}")
            advance(1)
    return Evolution(problem.removal(algorithm.opt[0].X), best, mean)
