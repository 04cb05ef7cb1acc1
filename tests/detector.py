"""A small YOLO-style detector: C2f blocks, SPPF, two scales, and boxes decoded from distributions."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

BINS = 8  # of the distribution over each side's distance
STRIDES = (8, 16)


def unit(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU(inplace=True))


class C2f(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        half = outputs // 2
        self.enter, self.leave = unit(inputs, outputs), unit(3 * half, outputs)
        self.bottleneck = nn.Sequential(unit(half, half, 3), unit(half, half, 3))

    def forward(self, x: Tensor) -> Tensor:
        parts = self.enter(x).chunk(2, 1)
        return self.leave(torch.cat([*parts, parts[1] + self.bottleneck(parts[1])], 1))


class SPPF(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter, self.leave = unit(width, width // 2), unit(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.enter(x)]
        for _ in range(3):
            maps.append(F.max_pool2d(maps[-1], 5, 1, 2))
        return self.leave(torch.cat(maps, 1))


class Head(nn.Module):
    def __init__(self, widths: tuple[int, ...], classes: int) -> None:
        super().__init__()
        self.boxes, self.scores = (
            nn.ModuleList(nn.Sequential(unit(width, 32, 3), nn.Conv2d(32, outputs, 1)) for width in widths)
            for outputs in (4 * BINS, classes)
        )
        self.expectation = nn.Conv2d(BINS, 1, 1, bias=False).requires_grad_(False)
        self.expectation.weight.copy_(torch.arange(BINS).view(1, BINS, 1, 1))

    def forward(self, maps: list[Tensor]) -> Tensor:
        raw, anchors = [], []
        for x, boxes, scores, stride in zip(maps, self.boxes, self.scores, STRIDES, strict=True):
            raw.append(torch.cat([boxes(x), scores(x)], 1).flatten(2))
            rows, columns = torch.meshgrid(*(torch.arange(n) + 0.5 for n in x.shape[2:]), indexing="ij")
            anchors.append(torch.stack([columns, rows, torch.full_like(rows, stride)]).flatten(1))
        centres, strides = torch.cat(anchors, 1).split([2, 1])
        sides, logits = torch.cat(raw, 2).tensor_split([4 * BINS], 1)
        chances = sides.view(sides.shape[0], 4, BINS, -1).transpose(1, 2).softmax(1)
        before, after = self.expectation(chances).view(sides.shape[0], 4, -1).chunk(2, 1)
        boxes = torch.cat([centres + (after - before) / 2, before + after], 1) * strides
        return torch.cat([boxes, logits.sigmoid()], 1)


class Detector(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.fine = nn.Sequential(
            unit(3, 16, 3, 2), unit(16, 32, 3, 2), C2f(32, 32), unit(32, 48, 3, 2), C2f(48, 48)
        )
        self.coarse = nn.Sequential(unit(48, 64, 3, 2), C2f(64, 64), SPPF(64))
        self.merge, self.head = C2f(64 + 48, 48), Head((48, 64), classes)

    def forward(self, x: Tensor) -> Tensor:
        fine = self.fine(x)
        coarse = self.coarse(fine)
        return self.head([self.merge(torch.cat([F.interpolate(coarse, scale_factor=2.0), fine], 1)), coarse])


@torch.no_grad()
def detector(classes: int = 3, size: int = 64) -> nn.Module:
    """Untrained, and always the same. It returns (N, 4 + classes, anchors): boxes in pixels, then scores."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = Detector(classes)
        for layer in model.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = 1.0
        model(torch.randn(16, 3, size, size))  # so that the outputs depend on the image
    model.pretrained_cfg = {"input_size": (3, size, size), "mean": (0.5,) * 3, "std": (0.25,) * 3}
    return model.eval()
