"""A small trained classifier and its images: discs, bars and crosses on noise."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import save_file
from torch import nn

CLASSES = ("bar", "cross", "disc")
SIDE = 32


def draw(count, seed):
    """Images (N, 32, 32, 3), their classes, and masks in which 0 is the background."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % len(CLASSES)
    rows, columns = np.mgrid[:SIDE, :SIDE]
    y, x = (np.abs(axis - random.integers(11, 21, (count, 1, 1))) for axis in (rows, columns))
    bar = (y < 3) & (x < 10)
    inside = np.stack([bar, bar | ((x < 3) & (y < 10)), x**2 + y**2 < 80])[labels, np.arange(count)]
    images = random.integers(0, 90, (count, SIDE, SIDE, 3)) + 150 * inside[..., None]
    return images.astype(np.uint8), labels, inside.astype(np.uint8)


def unit(inputs, outputs, stride=1):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(unit(3, 32, 2), unit(32, 64, 2))
        self.branch = nn.Sequential(unit(64, 64), unit(64, 64))
        self.last, self.head = unit(64, 64, 2), nn.Linear(64, len(CLASSES))
        self.pretrained_cfg = {"input_size": (3, SIDE, SIDE), "mean": (0.5,) * 3, "std": (0.5,) * 3}

    def forward(self, x):
        x = self.stem(x)
        return self.head(self.last(x + self.branch(x)).mean((2, 3)))


def normalised(images):
    return torch.from_numpy(images).permute(0, 3, 1, 2) / 127.5 - 1


def trained(make, images, targets, steps=80):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model, inputs, targets = make(), normalised(images), torch.from_numpy(targets).long()
        optimizer = torch.optim.Adam(model.parameters(), 3e-3)
        for _ in range(steps):
            some = torch.randint(len(inputs), (24,))
            optimizer.zero_grad()
            F.cross_entropy(model(inputs[some]), targets[some]).backward()
            optimizer.step()
    return model.eval()


@dataclass(frozen=True)
class Shapes:
    model: nn.Module
    folder: Path  # class folders under train/, val/ and test/
    weights: Path

    @property
    def arguments(self):
        return [f"{__file__}:Classifier", "--weights", str(self.weights), "--data", str(self.folder)]


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    home = tmp_path_factory.mktemp("shapes")
    for seed, (split, count) in enumerate({"train": 300, "val": 210, "test": 120}.items()):
        for number, (image, label) in enumerate(zip(*draw(count, seed)[:2], strict=True)):
            path = home / "data" / split / CLASSES[label] / f"{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(path)
    model = trained(Classifier, *draw(300, 0)[:2])
    save_file(model.state_dict(), home / "weights.safetensors")
    return Shapes(model, home / "data", home / "weights.safetensors")
