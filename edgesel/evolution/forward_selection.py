"""Sequential forward selection: start with no feature, and keep adding the one that helps most."""

from collections.abc import Callable, Sequence

import numpy as np

from edgesel.core import progress

RIDGE = 1e-2  # per example, on standardised features

# Given the chosen features and the candidates: the val accuracy of a classifier refitted with each one.
Trial = Callable[[list[int], list[int]], Sequence[float] | np.ndarray]


def forward_order(features: int, trial: Trial, steps: int | None = None) -> list[int]:
    """Features in the order chosen. Those left after `steps` follow in their own order."""
    chosen: list[int] = []
    candidates = list(range(features))
    steps = features if steps is None else steps
    with progress.stage("Forward selection", steps) as advance:
        for _ in range(steps):
            chosen.append(candidates.pop(int(np.argmax(trial(chosen, candidates)))))
            advance(1)
    return chosen + candidates


class LinearProbe:
    """The `Trial` for an ordinary layer: ridge regression from its channels' pooled activations to classes.

    Each chosen channel is regressed out of the others, after which adding any one is a rank-one update.
    So a step refits all the candidates at once.
    """

    def __init__(self, train: np.ndarray, train_labels: np.ndarray, val: np.ndarray, val_labels: np.ndarray):
        one_hot = np.eye(max(train_labels.max(), val_labels.max()) + 1)
        centre, scale = train.mean(0, dtype=np.float64), train.std(0, dtype=np.float64) + 1e-12
        train, self.val = (train - centre) / scale, (val - centre) / scale
        self.val[:, scale <= 2e-12] = 0
        self.gram = train.T @ train + RIDGE * len(train) * np.eye(train.shape[1])
        self.moments = train.T @ one_hot[train_labels]
        self.predicted = np.tile(one_hot[train_labels].mean(0), (len(val), 1))
        self.val_labels, self.wanted = val_labels, one_hot[val_labels]
        self.absorbed = 0

    def __call__(self, chosen: list[int], candidates: list[int]) -> list[float]:
        for channel in chosen[self.absorbed :]:
            self.absorb(channel)
        return [self.score(self.predicted_with(channel)) for channel in candidates]

    def predicted_with(self, channel: int) -> np.ndarray:
        weights = self.moments[channel] / self.gram[channel, channel]
        return self.predicted + np.outer(self.val[:, channel], weights)

    def score(self, predicted: np.ndarray) -> float:
        """Accuracy, less a squared error too small to do more than break its ties."""
        error = np.square(predicted - self.wanted).mean()
        return 100 * ((predicted.argmax(1) == self.val_labels).sum() - error / (1 + error)) / len(predicted)

    def absorb(self, channel: int) -> None:
        self.predicted = self.predicted_with(channel)
        shares = self.gram[channel] / self.gram[channel, channel]
        self.val -= np.outer(self.val[:, channel], shares)
        self.moments -= np.outer(shares, self.moments[channel])
        self.gram -= np.outer(shares, self.gram[channel])
        self.absorbed += 1
