"""The network of Kim, Lee, Choi and Seo (2018), Table 1. ReLU and max pooling are our reading of it."""

import torch
import torch.nn.functional as F
from torch import nn

from edgesel.core.errors import InputError

SMALLEST_SIDE = 15


class PaperCNN(nn.Module):
    def __init__(self, classes: int, channels: int, size: tuple[int, int]) -> None:
        super().__init__()
        if min(size) < SMALLEST_SIDE:
            raise InputError(f"paper-cnn needs {SMALLEST_SIDE} pixels a side or more. Raise --size.")
        height, width = ((side - 7) // 8 for side in size)
        self.conv1 = nn.Conv2d(channels, 32, 2)
        self.conv2 = nn.Conv2d(32, 64, 2)
        self.conv3 = nn.Conv2d(64, 64, 2)
        self.dense = nn.Linear(64 * height * width, 128)
        self.classify = nn.Linear(128, classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for conv in (self.conv1, self.conv2, self.conv3):
            x = F.relu(F.max_pool2d(conv(x), 2))  # the two commute, and pooling first is cheaper
        return self.classify(F.relu(self.dense(x.flatten(1))))
