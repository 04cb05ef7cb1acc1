"""Building a candidate: repair it, train it, convert it and score it. Nothing here needs the target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import onnx

from edgesel.candidates.converter import Converter
from edgesel.candidates.evaluator import Evaluation, Evaluator
from edgesel.candidates.repairing import Parent
from edgesel.core import clock
from edgesel.core.errors import gist
from edgesel.graph.merging import merged
from edgesel.graph.network import Network
from edgesel.graph.plan import Plan
from edgesel.graph.space import Capture, Size, Space
from edgesel.recovery.confidence import as_confident
from edgesel.recovery.distillation import Recipe, distil_for_seconds
from edgesel.recovery.features import kept_features
from edgesel.training.memory import release_freed_memory


@dataclass(frozen=True)
class Request:
    start: Network | Parent  # a network that already has the plan's shape, or the one to cut it from
    plan: Plan
    recipe: Recipe
    seconds: float  # of training
    captures: dict[Size, Capture]  # at the sizes involved, since a worker does not have the user's model
    rounded: bool = False  # whether it trains through INT8's rounding

    def within(self, deadline: float) -> Request:
        return replace(self, seconds=max(0, min(self.seconds, deadline - clock.now())))


@dataclass(frozen=True)
class Candidate:
    plan: Plan
    network: Network  # has every layer of its plan, so it can be cut further
    merged: Network
    model: onnx.ModelProto
    evaluation: Evaluation


@dataclass(frozen=True)
class Failure:
    reason: str


class Executor(Protocol):
    @property
    def workers(self) -> int: ...

    def build_all(self, requests: Sequence[Request], deadline: float) -> list[Candidate | Failure]: ...


@dataclass(frozen=True)
class Builder:
    """On its own it is an executor with one worker, since a machine's cores suit one candidate."""

    space: Space
    converter: Converter
    evaluator: Evaluator
    workers: int = 1

    def build_all(self, requests: Sequence[Request], deadline: float) -> list[Candidate | Failure]:
        return [self.build(request.within(deadline)) for request in requests]

    def build(self, request: Request) -> Candidate | Failure:
        release_freed_memory()
        try:
            network = self._recovered(request)
            release_freed_memory()  # onnxruntime's threads cannot reuse it
            model = self.converter.convert(simpler := merged(network), request.plan)
            return Candidate(request.plan, network, simpler, model, self.evaluator.evaluate(model))
        except Exception as error:  # the original came through all of this, so the fault is the cut's
            return Failure(gist(error))

    def _recovered(self, request: Request) -> Network:
        teacher, network = self.converter.teacher, request.start
        for size, capture in request.captures.items():
            self.space.adopt(size, capture)
        if isinstance(network, Parent):
            network = network.repaired(self.space, teacher, request.plan)
            release_freed_memory()
        if request.seconds > 0:
            head, channels = teacher.head, self.space.channels
            features = kept_features(channels, head, request.plan) if head else None
            grids = self.converter.grids(network, request.plan) if request.rounded else {}
            trained = distil_for_seconds(network, teacher, request.recipe, request.seconds, features, grids)
            if all(weight.isfinite().all() for weight in trained.parameters()):
                return trained
        return as_confident(network, teacher)
