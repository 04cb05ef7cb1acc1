"""The autoencoder and classifier of Mendonça, Mostafa, Morgado-Dias and Ravelo-García (2023).

The paper gives the layers and the 16 kernels. The other sizes are ours.
"""

import math

import torch
import torch.nn.functional as F
from torch import nn

from edgesel.core.errors import InputError
from edgesel.models.flipout import LatentClassifier

KERNELS = 16
KERNEL_LAYER = "encoder.conv2"
SMALLEST_SIDE = 14


class Encoder(nn.Module):
    """Each latent reads one kernel's map. With `per_kernel=False` it reads them all, as in a standard VAE."""

    def __init__(self, channels: int, size: tuple[int, int], per_kernel: bool) -> None:
        super().__init__()
        height, width = ((side - 4) // 2 - 4 for side in size)
        groups = KERNELS if per_kernel else 1
        self.conv1 = nn.Conv2d(channels, 32, 5)
        self.conv2 = nn.Conv2d(32, KERNELS, 5)
        self.mean = nn.Conv2d(KERNELS, KERNELS, (height, width), groups=groups)
        self.log_variance = nn.Conv2d(KERNELS, KERNELS, (height, width), groups=groups)
        # With PyTorch's own start, half of the kernels die in the first steps and never recover.
        for conv in (self.conv1, self.conv2):
            nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
        for layer, bias in ((self.conv1, 0.0), (self.conv2, 0.0), (self.log_variance, -2.0)):
            layer.bias = nn.Parameter(torch.full((layer.out_channels,), bias))

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The latents' means and standard deviations, each (batch, kernels)."""
        maps = F.relu(self.conv2(F.relu(F.max_pool2d(self.conv1(x), 2))))
        return self.mean(maps).flatten(1), (0.5 * self.log_variance(maps)).exp().flatten(1)


class Decoder(nn.Module):
    def __init__(self, channels: int, size: tuple[int, int]) -> None:
        super().__init__()
        self.size = size
        grid = (32, *(math.ceil(side / 4) for side in size))
        self.expand = nn.Sequential(nn.Linear(KERNELS, math.prod(grid)), nn.ReLU(), nn.Unflatten(1, grid))
        self.enlarge = nn.Sequential(
            nn.ConvTranspose2d(32, 32, 3, stride=2, padding=1, output_padding=1),
            nn.ReLU(),
            nn.ConvTranspose2d(32, 16, 3, stride=2, padding=1, output_padding=1),
            nn.ReLU(),
            nn.ConvTranspose2d(16, channels, 3, padding=1),
        )
        self.enlarge[-1].bias = nn.Parameter(torch.full((channels,), -2.0))  # the paper's images are dark

    def forward(self, latents: torch.Tensor) -> torch.Tensor:
        """The logits of the pixels."""
        return self.enlarge(self.expand(latents))[:, :, : self.size[0], : self.size[1]]


class KernelVAE(nn.Module):
    """Classifies from the latents. The decoder only trains the encoder, so it is never exported."""

    def __init__(
        self, classes: int, channels: int, size: tuple[int, int], *, per_kernel: bool = True
    ) -> None:
        super().__init__()
        if min(size) < SMALLEST_SIDE:
            raise InputError(f"kernel-vae needs {SMALLEST_SIDE} pixels a side or more. Raise --size.")
        self.encoder = Encoder(channels, size, per_kernel)
        self.decoder = Decoder(channels, size)
        self.classifier = LatentClassifier(KERNELS, classes)

    def forward(self, x: torch.Tensor) -> dict[str, torch.Tensor]:
        return self.classifier(*self.encoder(x))
