"""Greedy cuts, which give NSGA-II a good first population."""

from itertools import product

import numpy as np

from edgesel.searching.genetic.genome import LOSS, Genome

MOST_STEPS = 24  # each closes a third of the gap, so this is ample


def greedy_rows(genome: Genome, objective: int, goal: float) -> np.ndarray:
    """From each start, with every gradual rewrite, and with only those whose harm no rival has to test."""
    gradual = [
        (rewrite.has_rival, range(place.start, place.start + rewrite.gradual))
        for rewrite, place in zip(genome.rewrites, genome.places, strict=True)
    ]
    free = {tuple(gene for rival, genes in gradual if both or not rival for gene in genes) for both in (0, 1)}
    pairs = product(genome.starts, sorted(free))
    return np.array([_descended(genome, start.copy(), genes, objective, goal) for start, genes in pairs])


def _descended(
    genome: Genome, row: np.ndarray, free: tuple[int, ...], objective: int, goal: float
) -> np.ndarray:
    """Takes the moves that save most for their loss."""
    for _ in range(MOST_STEPS):
        now = genome.objectives(row[None])[0]
        moves = [
            (gene, row[gene] + by)
            for gene in free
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
            if values[move] > row[genes[move]]:
                row[genes[move]], taken = values[move], taken + saved[move]
        if not taken:
            break
    return row
