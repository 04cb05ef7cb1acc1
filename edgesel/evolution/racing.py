"""Scoring many candidates on few examples each (Maron and Moore's racing)."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import numpy as np

Candidate = TypeVar("Candidate", bound=Hashable)

FIRST_LAP = 128  # examples; each later lap doubles the total
STANDARD_ERRORS = 2  # behind the leader, at which a candidate stops


class Race(Generic[Candidate]):
    """A fitness that scores no candidate twice, and stops scoring one once it clearly trails the leader.

    The leader has always been scored on every example. One that stopped gets the leader's score minus the
    gap between them on the examples that both saw. `scores(candidate, examples)` gives one value per example,
    and the examples must be in random order.
    """

    def __init__(self, scores: Callable[[Candidate, slice], np.ndarray], examples: int) -> None:
        self.scores, self.examples = scores, examples
        self.seen: dict[Candidate, np.ndarray] = {}
        self.leader: np.ndarray | None = None

    def __call__(self, candidates: list[Candidate]) -> list[float]:
        fresh = [candidate for candidate in dict.fromkeys(candidates) if candidate not in self.seen]
        for candidate in fresh:
            self.seen[candidate] = self.scores(candidate, slice(0, FIRST_LAP))
        # The promising ones first: the better the leader, the sooner the others stop.
        for candidate in sorted(fresh, key=lambda candidate: -self.seen[candidate].mean()):
            self.run(candidate)
        assert self.leader is not None
        return [float(self.leader.mean() + self.gaps(candidate).mean()) for candidate in candidates]

    def run(self, candidate: Candidate) -> None:
        while (done := len(self.seen[candidate])) < self.examples:
            if self.leader is not None and self.trails(candidate):
                return
            self.seen[candidate] = np.append(
                self.seen[candidate], self.scores(candidate, slice(done, 2 * done))
            )
        if self.leader is None or self.gaps(candidate).mean() > 0:
            self.leader = self.seen[candidate]

    def trails(self, candidate: Candidate) -> bool:
        gaps = self.gaps(candidate)
        # Only the examples still to come can close the gap, so the margin shrinks with them.
        error = gaps.std() * np.sqrt(1 / len(gaps) - 1 / self.examples)
        return gaps.mean() + STANDARD_ERRORS * error < 0

    def gaps(self, candidate: Candidate) -> np.ndarray:
        assert self.leader is not None
        return self.seen[candidate] - self.leader[: len(self.seen[candidate])]
