"""edgesel's command line with one part of the search replaced: `handicapped VARIANT CORES ARGUMENTS...`"""

import os
import sys
from importlib import import_module
from unittest.mock import patch

import numpy as np


def uniform_widths(genome, objective, goal, seed):
    from edgesel.searching.genetic.archive import meeting, uniform_rows

    return meeting(genome, uniform_rows(genome), objective, goal)


def random_search(genome, objective, goal, seed):
    """As many candidates as the GA scores, each cutting its genes to a random depth."""
    from edgesel.searching.genetic.archive import GENERATIONS, POPULATION, meeting

    random, count = np.random.default_rng(seed), POPULATION * GENERATIONS
    rows = random.binomial(genome.upper, random.random((count, 1)) ** 2)
    rows[:, :3] = random.integers(genome.upper[:3] + 1, size=(count, 3))
    return meeting(genome, rows, objective, goal)


def sliced(parent, space, teacher, plan):
    return space.build(plan, parent.network.weights, parent.plan)


PATCHES = {
    "uniform": {"searching.planner.evolve": uniform_widths},
    "random": {"searching.planner.evolve": random_search},
    "no-klds": {"api.searching.CRITERIA": ("saliency", "magnitude")},
    "no-repair": {"candidates.repairing.Parent.repaired": sliced},
    "no-recovery": {
        "candidates.builder.distil_for_seconds": lambda network, *_: network,
        "searching.pacing.Pacer.recovered": lambda self, child, share: child,
    },
    "no-cropping": {"searching.cropping.MOST_ZOOM": 1},
    "no-depth": {"candidates.sensitivity.branch_costs": lambda *_: {}},
}


def main():
    variant, cores = sys.argv.pop(1), sys.argv.pop(1)
    os.sched_setaffinity(0, map(int, cores.split(",")))
    os.environ["OMP_NUM_THREADS"] = str(len(os.sched_getaffinity(0)))
    import_module("edgesel.api.searching")  # before the budget starts, for every variant alike
    for name, value in PATCHES.get(variant, {}).items():
        patch(f"edgesel.{name}", value).start()
    from edgesel.cli.main import main as command_line

    command_line()


if __name__ == "__main__":
    main()
