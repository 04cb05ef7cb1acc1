"""Muon (Jordan et al., 2024): momentum whose singular values are evened out before each step."""

import math
from collections import defaultdict

import torch
from torch import Tensor

MOMENTUM = 0.9
POLYNOMIAL = (3.4445, -4.7750, 2.0315)
ITERATIONS = 4


class Muon(torch.optim.AdamW):
    """Orthogonalised steps for `matrices` and Adam for `others`. Both map parameters to rates."""

    def __init__(
        self, matrices: dict[Tensor, float], others: dict[Tensor, float], dtype: torch.dtype
    ) -> None:
        groups: dict[int, list[Tensor]] = defaultdict(list)
        for parameter, rate in others.items():
            groups[round(2 * math.log2(rate))].append(parameter)  # a few groups step faster than one each
        adam = [{"params": parameters, "lr": 2 ** (level / 2)} for level, parameters in groups.items()]
        # The last group is only there for the schedule to write its share of the peak rate into.
        super().__init__([*adam, {"params": [], "lr": 1.0}], weight_decay=0, betas=(0.9, 0.99), fused=True)
        self.rates, self.dtype = matrices, dtype
        self.alike: dict[torch.Size, list[Tensor]] = defaultdict(list)
        for matrix in matrices:
            self.alike[matrix.shape].append(matrix)
        self.velocity: dict[torch.Size, Tensor] = {}

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        super().step()
        for shape, matrices in self.alike.items():
            gradients = torch.stack(
                [_flat(torch.zeros_like(m) if m.grad is None else m.grad) for m in matrices]
            )
            velocity = self.velocity.setdefault(shape, torch.zeros_like(gradients))
            velocity.mul_(MOMENTUM).add_(gradients)
            steps = _orthogonal(gradients.add_(velocity, alpha=MOMENTUM).to(self.dtype))
            scale = self.param_groups[-1]["lr"] * max(steps.shape[1:]) ** 0.5
            for matrix, step in zip(matrices, steps, strict=True):
                moved = matrix.movedim(1, -1)
                moved.sub_(step.reshape(moved.shape), alpha=scale * self.rates[matrix])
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
