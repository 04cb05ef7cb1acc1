"""Training by epochs: early stopping, keeping the best weights, and resuming."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel
from torch import nn

from edgesel.core import progress
from edgesel.core.errors import EdgeselError
from edgesel.training.checkpoint import restore_checkpoint, save_checkpoint
from edgesel.training.devices import fitting, reseed, seeded, with_smaller_batches
from edgesel.training.loop import descend, one_cycle


@dataclass(frozen=True)
class Schedule:
    epochs: int
    learning_rate: float
    batch_size: int
    patience: int | None = None  # epochs in a row without a gain, after which training stops
    min_gain: float = 0.0
    weight_decay: float = 0.0
    seed: int = 0


class History(BaseModel):
    """The validation score before training and after each epoch. Higher is better."""

    scores: list[float]

    @property
    def epochs(self) -> int:
        return len(self.scores) - 1

    @property
    def best(self) -> float:
        return max(self.scores)

    def is_over(self, schedule: Schedule) -> bool:
        last_gain = 0
        for epoch, score in enumerate(self.scores):
            if score > self.scores[last_gain] + schedule.min_gain:
                last_gain = epoch
        return self.epochs >= schedule.epochs or self.epochs - last_gain >= (schedule.patience or math.inf)


def train_epochs(
    module: nn.Module,
    examples: int,
    loss: Callable[[np.ndarray, float], torch.Tensor],
    score: Callable[[], float],
    schedule: Schedule,
    *,
    title: str,
    describe: Callable[[float], str] = "val accuracy {:.2f}%".format,
    checkpoint: Path | None = None,
) -> History:
    """Minimise `loss(indices, share of the schedule done)`, and end in eval mode with the best weights.

    The untrained weights compete too. `checkpoint` is written after each epoch and, if it exists, resumed
    from; every epoch has its own seed, so that a resumed run ends exactly where an unbroken one would.
    """

    def measured() -> float:
        module.eval()
        with torch.no_grad():
            return with_smaller_batches(score)

    def snapshot() -> dict[str, torch.Tensor]:
        return {name: value.clone() for name, value in module.state_dict().items()}

    trainable = [parameter for parameter in module.parameters() if parameter.requires_grad]
    device = trainable[0].device
    optimizer = torch.optim.AdamW(
        trainable, schedule.learning_rate, weight_decay=schedule.weight_decay, foreach=True
    )
    if checkpoint and checkpoint.exists():
        scores, best = restore_checkpoint(checkpoint, module, optimizer)
        history = History(scores=scores)
        progress.note(f"{title}: resuming after epoch {history.epochs}.")
    else:
        history, best = History(scores=[measured()]), snapshot()

    with progress.stage(title, schedule.epochs * examples) as advance, seeded(schedule.seed, device):
        advance(history.epochs * examples)

        def step(batch: tuple[np.ndarray, float]) -> torch.Tensor:
            advance(len(batch[0]))
            return loss(*batch)

        def epoch() -> float:
            # Batches of nearly equal size: BatchNorm cannot train on a leftover of one.
            steps = max(1, min(examples // 2, round(examples / fitting(schedule.batch_size))))
            rng = np.random.default_rng([schedule.seed, history.epochs])
            reseed(int(rng.integers(2**63)), device)
            done = [(history.epochs + taken / steps) / schedule.epochs for taken in range(steps)]
            batches = zip(np.array_split(rng.permutation(examples), steps), done, strict=True)
            module.train()
            return descend(optimizer, zip(map(one_cycle, done), batches, strict=True), step)

        while not history.is_over(schedule):
            mean_loss = with_smaller_batches(epoch)
            if not math.isfinite(mean_loss):
                raise EdgeselError(f"{title} diverged: the loss is {mean_loss}. Lower the learning rate.")
            history.scores.append(measured())
            if history.scores[-1] == history.best:
                best = snapshot()
            if checkpoint:
                save_checkpoint(checkpoint, module, optimizer, history.scores, best)
            progress.note(
                f"{title}, epoch {history.epochs}/{schedule.epochs}: "
                f"loss {mean_loss:.4g}, {describe(history.scores[-1])}"
            )
    module.load_state_dict(best)
    module.eval()
    return history
