"""All that the schedule can ask for, and what it gets back. Tests script both."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from edgesel.candidates.builder import Candidate
from edgesel.runs.records import Entry


@dataclass(frozen=True)
class Outcome:
    """A candidate's figures. A saving is the logarithm of how many times less something costs."""

    entry: Entry
    recipe: int  # a place in RECIPES
    loss: float = 0.0  # the training loss on val, which is far less noisy than the score
    saving: float = 0.0  # predicted, against the original
    shrinkage: float = 0.0  # of its input
    trained: float = 0.0  # seconds since its cut
    pruned: bool = False
    retrained: bool = False  # it descends from an aggressive cut, and so has learnt afresh
    candidate: Candidate | None = None  # until it is recorded, and can be read from the run


@dataclass(frozen=True)
class Cut:
    saving: float
    seconds: float  # that each child trains
    recipes: Sequence[int]  # the best child tries them all, and its rivals the first
    rivals: int = 0
    resize: bool = True
    aggressive: bool = False
    sensitivity_seconds: float = 0.0


class Steps(Protocol):
    """A candidate that fails is left out of the result."""

    @property
    def workers(self) -> int: ...

    @property
    def ladder(self) -> Sequence[float]:
        """The shrinkage of each input size that may be tried, ascending."""

    def cut(self, parent: Outcome, cut: Cut) -> list[Outcome]: ...

    def train(self, start: Outcome, seconds: float, recipes: Sequence[int]) -> list[Outcome]: ...

    def resize(self, start: Outcome, shrinkage: float) -> list[Outcome]: ...

    def record(self, outcome: Outcome, retune: bool) -> Outcome:
        """Time it and put it in the run. `retune` first chooses its float layers again."""
