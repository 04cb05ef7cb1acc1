"""Muon (Jordan et al., 2024): momentum whose singular values are evened out before each step."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
POLYNOMIAL = (3.4445, -4.7750, 2.0315)
ITERATIONS = 4


class Muon(torch.optim.AdamW):
    """Orthogonalised steps for `matrices`, each in proportion to its size; Adam for all other parameters."""

    def __init__(
        self, matrices: Iterable[Tensor], groups: list[dict[str, Any]], rate: float, dtype: torch.dtype
    ) -> None:
        super().__init__([*groups, {"params": [], "lr": rate}], weight_decay=0, betas=(0.9, 0.99), fused=True)
        self.dtype = dtype
        self.alike: dict[torch.Size, list[Tensor]] = defaultdict(list)
        for matrix in matrices:
            self.alike[matrix.shape].append(matrix)
        self.velocity: dict[torch.Size, Tensor] = {}
        self.lengths = {
            shape: torch.stack([_flat(m.detach()) for m in alike])
            .square()
            .sum(2, keepdim=True)
            .mean(1, keepdim=True)
            .sqrt()
            for shape, alike in self.alike.items()
        }

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        super().step()
        for shape, matrices in self.alike.items():
            gradients = torch.stack(
                [_flat(m.grad if m.grad is not None else torch.zeros_like(m)) for m in matrices]
            )
            velocity = (
                self.velocity.setdefault(shape, torch.zeros_like(gradients)).mul_(MOMENTUM).add_(gradients)
            )
            steps = _orthogonal(gradients.add_(velocity, alpha=MOMENTUM).to(self.dtype))
            scales = (
                self.lengths[shape]
                * self.param_groups[-1]["lr"]
                * max(1, steps.shape[1] / steps.shape[2]) ** 0.5
            )
            for matrix, step, scale in zip(matrices, steps, scales.flatten().tolist(), strict=True):
                moved = matrix.movedim(1, -1)
                moved.sub_(step.reshape(moved.shape), alpha=scale)
                matrix.grad = None


def _flat(weight: Tensor) -> Tensor:
    return weight.movedim(1, -1).flatten(1)  # free for channels-last weights


def _orthogonal(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonal(matrices.mT).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-12)
    linear, cubic, quintic = POLYNOMIAL
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x
