"""Bayesian dense layers trained with the flipout estimator (Wen et al., 2018)."""

import torch
import torch.nn.functional as F
from torch import nn

HIDDEN = (120, 84)  # LeNet-5's
WEIGHT_DRAWS = 10
LATENT_DRAWS = 4  # for each draw of the weights


def random_signs(*shape: int, like: torch.Tensor) -> torch.Tensor:
    return like.new_empty(shape).uniform_(-1, 1).sign_()


def gaussian_kl(mean: torch.Tensor, log_variance: torch.Tensor) -> torch.Tensor:
    """KL(N(mean, variance) || N(0, 1)), element by element."""
    return 0.5 * (mean**2 + log_variance.exp() - log_variance - 1)


def entropy(probabilities: torch.Tensor) -> torch.Tensor:
    return -(probabilities * (probabilities + 1e-12).log()).sum(-1)


class FlipoutLinear(nn.Linear):
    """Gaussian weights and a plain bias. Random signs give each example its own draw from one perturbation.

    Training draws afresh. Evaluation takes (batch, passes, inputs) and uses stored draws, so that an
    exported file computes what PyTorch does.
    """

    noise: torch.Tensor
    input_signs: torch.Tensor
    output_signs: torch.Tensor

    def reset_parameters(self) -> None:
        outputs, inputs = self.weight.shape
        nn.init.normal_(self.weight, std=0.1)
        nn.init.zeros_(self.bias)
        self.raw_scale = nn.Parameter(torch.full((outputs, inputs), -3.0))
        self.register_buffer("noise", torch.randn(outputs, inputs))
        for name, width in (("input_signs", inputs), ("output_signs", outputs)):
            signs = random_signs(WEIGHT_DRAWS, width, like=self.noise)
            self.register_buffer(name, signs.repeat_interleave(LATENT_DRAWS, 0))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        noise, input_signs, output_signs = self.noise, self.input_signs, self.output_signs
        if self.training:
            noise = torch.randn_like(noise)
            input_signs, output_signs = (random_signs(len(x), n, like=x) for n in reversed(noise.shape))
        perturbation = F.linear(x * input_signs, F.softplus(self.raw_scale) * noise) * output_signs
        return super().forward(x) + perturbation

    def kl(self) -> torch.Tensor:
        return gaussian_kl(self.weight, 2 * F.softplus(self.raw_scale).log()).sum()


class LatentClassifier(nn.Module):
    """Three dense layers on Gaussian latents; `flipout=False` makes them deterministic."""

    latent_noise: torch.Tensor

    def __init__(self, latents: int, classes: int, *, flipout: bool = True) -> None:
        super().__init__()
        dense = FlipoutLinear if flipout else nn.Linear
        first, second = HIDDEN
        self.layers = nn.Sequential(
            dense(latents, first), nn.ReLU(), dense(first, second), nn.ReLU(), dense(second, classes)
        )
        # Opposite pairs, so that so few draws still centre on the mean.
        half = torch.randn(LATENT_DRAWS // 2, latents)
        self.register_buffer("latent_noise", torch.cat([half, -half]).repeat(WEIGHT_DRAWS, 1))

    def kl(self) -> torch.Tensor | int:
        return sum(layer.kl() for layer in self.layers if isinstance(layer, FlipoutLinear))

    def typical_logits(self, latents: torch.Tensor) -> torch.Tensor:
        """One pass with the mean weights: enough to watch the training, at a fraction of the cost."""
        for layer in self.layers:
            latents = nn.Linear.forward(layer, latents) if isinstance(layer, nn.Linear) else layer(latents)
        return latents

    def draws(self, mean: torch.Tensor, deviation: torch.Tensor) -> torch.Tensor:
        """Class probabilities under each draw of the weights: (batch, draws, classes).

        The latents' noise is averaged out here. It belongs to the image, so it must not count as epistemic.
        """
        latents = mean.unsqueeze(1) + deviation.unsqueeze(1) * self.latent_noise
        passes = self.layers(latents).softmax(-1)
        return passes.reshape(-1, WEIGHT_DRAWS, LATENT_DRAWS, passes.shape[-1]).mean(2)

    def forward(self, mean: torch.Tensor, deviation: torch.Tensor) -> dict[str, torch.Tensor]:
        """Class probabilities, then the aleatoric and the epistemic part of their entropy, in nats."""
        draws = self.draws(mean, deviation)
        probabilities, aleatoric = draws.mean(1), entropy(draws).mean(1)
        epistemic = F.relu(entropy(probabilities) - aleatoric)
        return {"probabilities": probabilities, "aleatoric": aleatoric, "epistemic": epistemic}
