"""Ways to take one part out of a cut. Each maps names under `edgesel` to what stands in for them."""

import numpy as np

from edgesel.recovery import distillation
from edgesel.searching.genetic.archive import greedy_rows, meeting
from edgesel.searching.rewrites import REWRITES
from edgesel.searching.rewrites.parts import Activations, Gates
from edgesel.searching.rewrites.ranks import Ranks


def greedy_alone(archive, genome, objective, goal):
    return meeting(genome, greedy_rows(genome, objective, goal), objective, goal)


def random_search(archive, genome, objective, goal):
    """As many rows as the GA scores, each cutting its gradual genes to a random depth."""
    random, count = archive.random, archive.settings.population * archive.settings.generations
    depths = random.binomial(genome.upper - genome.lower, random.random((count, 1)) ** 2)
    anywhere = random.integers(genome.lower, genome.upper + 1, depths.shape)
    return meeting(genome, np.where(genome.gradual, genome.lower + depths, anywhere), objective, goal)


def ranked_by(criterion):
    return {"searching.genetic.proposer.criterion_biases": lambda *_: {criterion: 1.0}}


def without(rewrite):
    class Fixed(rewrite):
        def __init__(self, context):
            super().__init__(context)
            self.upper = self.lower

    return {"searching.genetic.genome.REWRITES": [Fixed if each is rewrite else each for each in REWRITES]}


HANDICAPS = {
    "whole": {},
    "greedy seeds alone": {"searching.genetic.archive.Archive.evolve": greedy_alone},
    "random search": {"searching.genetic.archive.Archive.evolve": random_search},
    "saliency alone": ranked_by("saliency"),
    "KLDS alone": ranked_by("klds"),
    "no features": {"candidates.builder.kept_features": lambda *_: None},
    "no small batches": {"recovery.distillation.LEAST_BATCH_SIZE": distillation.BATCH_SIZE},
    "no low rank": without(Ranks),
    "no ReLUs": without(Activations),
    "no constant gates": without(Gates),
    "no rounding": {"candidates.converter.Converter.grids": lambda *_: {}},
}


def applies(handicap, steps):
    """Whether this search has that part at all."""
    channels = steps.builder.space.channels
    return {
        "no features": steps.matching_features,
        "no small batches": steps.matching_features,
        "no low rank": len(steps.builder.space.ranks(16)) > 1,
        "no ReLUs": channels.activations,
        "no constant gates": channels.gates,
        "no rounding": steps.lossy_int8,
    }.get(handicap, True)
