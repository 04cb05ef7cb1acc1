"""edgesel's command line with one part of the search replaced: `handicapped VARIANT CORES ARGUMENTS...`"""

import os
import sys
from importlib import import_module
from unittest.mock import patch

import numpy as np


def greedy_alone(archive, genome, objective, goal):
    from edgesel.searching.genetic.archive import greedy_rows, meeting

    return meeting(genome, greedy_rows(genome, objective, goal), objective, goal)


def random_search(archive, genome, objective, goal):
    """As many rows as the GA scores, each cutting its gradual genes to a random depth."""
    from edgesel.searching.genetic.archive import meeting

    random, count = archive.random, archive.settings.population * archive.settings.generations
    depths = random.binomial(genome.upper - genome.lower, random.random((count, 1)) ** 2)
    anywhere = random.integers(genome.lower, genome.upper + 1, depths.shape)
    return meeting(genome, np.where(genome.gradual, genome.lower + depths, anywhere), objective, goal)


def sliced(parent, space, teacher, plan):
    return space.build(plan, parent.network.weights, parent.plan)


PATCHES = {
    "greedy": {"searching.genetic.archive.Archive.evolve": greedy_alone},
    "random": {"searching.genetic.archive.Archive.evolve": random_search},
    "no-repair": {"candidates.repairing.Parent.repaired": sliced},
    "no-recovery": {"candidates.builder.distil_for_seconds": lambda network, *_: network},
    "no-features": {"recovery.teacher.feature_head": lambda *_: None},
    "no-ranks": {"graph.space.factorable": lambda _: []},
    "no-relu": {"searching.rewrites.parts.Activations.known_costs": lambda _: {}},
    "no-gates": {"searching.rewrites.parts.Gates.known_costs": lambda _: {}},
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
