"""Scoring many candidates on few examples each (Maron and Moore's racing)."""

from collections.abc import Callable, Hashable

import numpy as np

FIRST_LAP = 128  # examples; each later lap doubles the total
STANDARD_ERRORS = 2  # behind the leader, at which a candidate stops


class Race[Candidate: Hashable]:
    """A fitness that scores no candidate twice, and stops scoring one once it clearly trails the leader.

    The leader has always been scored on every example. One that stopped gets the leader's score minus the
    gap between them on the examples that both saw. `scores(candidate, examples)` gives one value per example,
    and the examples must be in random order.
    """

    def __init__(self, scores: Callable[[Candidate, slice], np.ndarray], examples: int) -> None:
        self.scores, self.examples = scores, examples
        self.results: dict[Candidate, float] = {}
        self.leader: np.ndarray | None = None

    def __call__(self, candidates: list[Candidate]) -> list[float]:
        fresh = [candidate for candidate in dict.fromkeys(candidates) if candidate not in self.results]
        starts = {candidate: self.scores(candidate, slice(0, FIRST_LAP)) for candidate in fresh}
        # The promising ones first: the better the leader, the sooner the others stop.
        for candidate in sorted(fresh, key=lambda candidate: -starts[candidate].mean()):
            self.results[candidate] = float(self.run(candidate, starts[candidate]))
        return [self.results[candidate] for candidate in candidates]

    def run(self, candidate: Candidate, seen: np.ndarray) -> float:
        while (done := len(seen)) < self.examples:
            if self.leader is not None:
                gaps = seen - self.leader[:done]
                # Only the examples still to come can close the gap, so the margin shrinks with them.
                if gaps.mean() + STANDARD_ERRORS * gaps.std() * np.sqrt(1 / done - 1 / self.examples) < 0:
                    return self.leader.mean() + gaps.mean()
            seen = np.append(seen, self.scores(candidate, slice(done, 2 * done)))
        if self.leader is None or seen.mean() > self.leader.mean():
            self.leader = seen
        return seen.mean()
