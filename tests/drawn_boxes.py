"""Discs and squares on noise, 4:3, with their boxes; and a small detector that is trained to find them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from edgesel.core.boxes import box_table
from edgesel.training.detection import label_loss
from tests.detector import Detector

NAMES, HEIGHT, WIDTH = ["disc", "square"], 48, 64


def draw(count, seed):
    """Images, and for each its rows of left, top, right, bottom, class and 0. Every eighth is empty."""
    random = np.random.default_rng(seed)
    images, boxes = random.integers(0, 70, (count, HEIGHT, WIDTH, 3), dtype=np.uint8), []
    rows, columns = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    for number, image in enumerate(images):
        own = []
        for half in (0, 1) if number % 8 != 7 else ():
            radius, label = random.integers(8, 13), random.integers(2)
            x, y = (
                32 * half + random.integers(radius, 33 - radius),
                random.integers(radius, HEIGHT + 1 - radius),
            )
            inside = np.linalg.norm([columns - x, rows - y], np.inf if label else 2, 0) < radius
            image[inside, label] += 180
            own.append([x - radius, y - radius, x + radius, y + radius, label, 0])
        boxes.append(np.array(own, np.float32).reshape(-1, 6))
    return images, boxes


def yolo_lines(boxes):
    return "".join(
        f"{label:g} {(left + right) / 2 / WIDTH} {(top + bottom) / 2 / HEIGHT} "
        f"{(right - left) / WIDTH} {(bottom - top) / HEIGHT}\n"
        for left, top, right, bottom, label, _ in boxes.tolist()
    )


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode()) if isinstance(content, str) else Image.fromarray(content).save(path)


def write_yolo(home, **counts):
    for seed, (split, count) in enumerate(counts.items()):
        for number, (image, boxes) in enumerate(zip(*draw(count, seed), strict=True)):
            write(home / "images" / split / f"{number:03}.png", image)
            write(home / "labels" / split / f"{number:03}.txt", yolo_lines(boxes))
    write(home / "data.yaml", "".join(f"{split}: images/{split}\n" for split in counts) + f"names: {NAMES}\n")
    return home / "data.yaml"


def finder():
    model = Detector(len(NAMES))
    model.class_names = NAMES
    model.pretrained_cfg = {
        "input_size": (3, WIDTH, WIDTH),
        "mean": (0, 0, 0),
        "std": (1, 1, 1),
        "crop_mode": "letterbox",
        "interpolation": "linear",
    }
    return model


def trained_finder(steps=200):
    images, boxes = draw(400, 9)
    margin = (WIDTH - HEIGHT) // 2
    padded = np.pad(images, [(0, 0), (margin, margin), (0, 0), (0, 0)], constant_values=114)
    inputs, labels = torch.from_numpy(padded).permute(0, 3, 1, 2) / 255, torch.from_numpy(box_table(boxes))
    labels[..., [1, 3]] += margin
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = finder()
        for scores in model.head.scores:
            torch.nn.init.constant_(scores[-1].bias, -4)
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps)
        for some in torch.randint(len(inputs), (steps, 8)):
            optimizer.zero_grad()
            label_loss(model(inputs[some]), labels[some]).backward()
            optimizer.step()
            schedule.step()
    return model.eval()


@dataclass(frozen=True)
class Drawn:
    model: torch.nn.Module
    data: Path
    weights: Path


@pytest.fixture(scope="session")
def drawn(tmp_path_factory):
    home, model = tmp_path_factory.mktemp("drawn"), trained_finder()
    save_file(model.state_dict(), home / "weights.safetensors")
    return Drawn(model, write_yolo(home / "data", train=200, val=120, test=40), home / "weights.safetensors")
