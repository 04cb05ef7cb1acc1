"""Making one candidate real: train it, convert it and score the ONNX model. Nothing here needs the target."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import Any

import onnx

from edgesel.evolution.examiner import Examiner, Verdict
from edgesel.evolution.shipping import Shipping
from edgesel.graph.network import Network
from edgesel.graph.plan import Plan
from edgesel.recovery.distillation import Recipe, distil_for_seconds


@dataclass(frozen=True)
class Candidate:
    network: Network
    plan: Plan
    model: onnx.ModelProto
    verdict: Verdict
    trained: float = 0.0  # seconds since its cut

    @property
    def drop(self) -> float:
        return max(self.verdict.drop.measured, self.verdict.drop.cautious)


def realise(
    shipping: Shipping, examiner: Examiner, start: Network, plan: Plan, recipe: Recipe, seconds: float
) -> Candidate:
    network = distil_for_seconds(start, shipping.lessons, recipe, seconds)
    if not all(weight.isfinite().all() for weight in network.parameters()):
        network = start
    model = shipping.convert(network, plan.precision)
    return Candidate(network, plan, model, examiner.verdict(model), seconds)


class InThisThread(Executor):
    """One machine's cores are best spent on one candidate at a time, and Ctrl-C must reach it."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        future: Future = Future()
        future.set_result(function(*args, **kwargs))
        return future
