"""The network that `edgesel demo` trains: quick to learn, with some width and depth to spare."""

from torch import Tensor, nn


def _unit(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


class DemoCNN(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(_unit(1, 32, 2), _unit(32, 48), _unit(48, 64, 2))
        self.branch = nn.Sequential(_unit(64, 64), _unit(64, 64))
        self.last, self.head = _unit(64, 96, 2), nn.Linear(96, 10)
        self.pretrained_cfg = {"input_size": (1, 28, 28), "mean": (0.29,), "std": (0.35,)}

    def forward(self, images: Tensor) -> Tensor:
        features = self.stem(images)
        return self.head(self.last(features + self.branch(features)).mean((2, 3)))
