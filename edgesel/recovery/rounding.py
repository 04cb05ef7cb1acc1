"""Training through INT8's rounding, so that a network learns to do without what that loses."""

from typing import Any

import torch
from torch import Tensor

from edgesel.graph.network import Call, execute
from edgesel.graph.nodes import Node
from edgesel.graph.plan import Grids


class Rounded(torch.autograd.Function):
    """The gradient passes straight through (Bengio et al., 2013)."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, step: float, least: int, most: int) -> Tensor:
        return (x.float() / step).round_().clamp_(least, most).mul_(step).to(x.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        return gradient, None, None, None


def rounding(grids: Grids) -> Call:
    def call(node: Node, args: dict[str, Any]) -> Any:
        result = execute(node, args)
        return Rounded.apply(result, *grids[node.name]) if node.name in grids else result

    return call
