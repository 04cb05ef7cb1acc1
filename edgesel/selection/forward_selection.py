"""Sequential forward selection: start with no feature, and keep adding the one that helps most."""

from collections.abc import Callable, Sequence

import numpy as np

from edgesel.core import progress

# Given the chosen features and the candidates: how good the model would be with each candidate added.
Trial = Callable[[list[int], list[int]], Sequence[float] | np.ndarray]


def forward_order(features: int, trial: Trial, wanted: int, most_steps: int | None = None) -> list[int]:
    """`wanted` features in the order chosen, then the rest. With fewer steps, each adds several."""
    chosen, candidates = list[int](), list(range(features))
    steps = np.array_split(range(wanted), min(wanted, most_steps or wanted))
    with progress.stage("Forward selection", len(steps)) as advance:
        for step in reversed(steps):  # the short ones first, while each choice changes the most
            best_first = np.argsort(-np.asarray(trial(chosen, candidates)), kind="stable")
            ranked = [candidates[place] for place in best_first]
            chosen, candidates = chosen + ranked[: len(step)], ranked[len(step) :]
            advance(1)
    return chosen + candidates
