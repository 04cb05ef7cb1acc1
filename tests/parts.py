"""An inspection line: grey plates, a few of which have a small flaw, and a model that finds it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

from tests.shapes import unit

SIDE = 40
KINDS = ("good", "stain", "spark")  # a spark is two bright pixels wide, and makes the largest activations


def plates(counts, seed, at_edge=False):
    """Images (N, 40, 40) and their classes, shuffled."""
    random = np.random.default_rng(seed)
    labels = random.permutation(np.repeat(range(len(counts)), counts))
    images = random.normal(100, 7, (len(labels), SIDE, SIDE)) + random.normal(0, 6, (len(labels), 1, 1))
    for image, label in zip(images, labels, strict=True):
        top, left = random.integers(8, 26, 2)
        if label == 1:
            image[top : top + 8, left : left + 8] -= 35
        if label == 2:
            image[top : top + 2, 0 if at_edge else left :][:, :2] += 120
    return images.clip(0, 255).astype(np.uint8), labels


def inspector(outputs, channels=1):
    model = nn.Sequential(
        unit(channels, 16, 2),
        unit(16, 32, 2),
        unit(32, 32, 2),
        nn.AdaptiveMaxPool2d(1),
        nn.Flatten(),
        nn.Linear(32, outputs),
    )
    model.pretrained_cfg = {
        "input_size": (channels, SIDE, SIDE),
        "mean": (0.4,) * channels,
        "std": (0.1,) * channels,
    }
    return model


def normalised(images):
    pixels = torch.from_numpy(np.ascontiguousarray(images))
    return ((pixels[:, None] if images.ndim == 3 else pixels.permute(0, 3, 1, 2)) / 255 - 0.4) / 0.1


def trained(make, images, targets, loss=F.cross_entropy, steps=200):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model, inputs, targets = make(), normalised(images), torch.from_numpy(targets)
        optimizer = torch.optim.Adam(model.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
        for some in torch.randint(len(inputs), (steps, 32)):
            optimizer.zero_grad()
            loss(model(inputs[some]), targets[some]).backward()
            optimizer.step()
            schedule.step()
    return model.eval()


def stored(path, **splits):
    """Each split is its images, with or without their targets."""
    arrays = {
        f"{key}_{name}": array
        for name, split in splits.items()
        for key, array in zip("xy", split, strict=False)
    }
    np.savez(path, **arrays)
    return path


def answers(file, images):
    """Each output of an exported file, from onnxruntime and Pillow alone."""
    session = onnxruntime.InferenceSession(file)
    height, width = session.get_inputs()[0].shape[2:]
    resized = np.stack([Image.fromarray(each).resize((width, height), Image.BILINEAR) for each in images])
    outputs = [session.run(None, {"input": each[None].numpy()}) for each in normalised(resized)]
    return [np.concatenate(parts) for parts in zip(*outputs, strict=True)]


@dataclass(frozen=True)
class Line:
    model: nn.Module
    data: Path  # sparks are 0.7% of it


def line_of(folder, at_edge=False):
    model = trained(lambda: inspector(3), *plates((400, 400, 400), 9, at_edge))
    model.class_names = list(KINDS)
    train, val = plates((1960, 26, 14), 0, at_edge), plates((980, 13, 7), 1, at_edge)
    return Line(model, stored(folder / "plates.npz", train=train, val=val))


@pytest.fixture(scope="session")
def line(tmp_path_factory):
    return line_of(tmp_path_factory.mktemp("line"))
