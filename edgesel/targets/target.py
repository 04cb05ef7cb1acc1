"""A place where models are timed and run."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from edgesel.core.errors import TargetError
from edgesel.targets.device import Device, FrameTiming, Timing

Size = tuple[int, int] | None  # the height and width for inputs that leave them open


class ModelError(TargetError):
    """The target's runtime refused one of the models."""

    def __init__(self, reason: str, index: int) -> None:
        super().__init__(f"Model {index + 1}: {reason}")
        self.reason, self.index = reason, index


class Target(ABC):
    device: Device

    @abstractmethod
    def time(self, models: Sequence[bytes], seconds: float, size: Size = None) -> list[Timing]:
        """Loads the models, then times them in interleaved rounds for about `seconds` in all."""

    @abstractmethod
    def time_alone(self, model: bytes, seconds: float, size: Size = None) -> Timing:
        """Times one model in a fresh process, with its memory, and its energy where there is a sensor."""

    @abstractmethod
    def time_frames(self, models: Sequence[bytes], frame: np.ndarray, seconds: float) -> list[FrameTiming]:
        """Times `deploy/infer.py` on a BGR frame, one model after another, for about `seconds` in all."""

    @abstractmethod
    def run(self, model: bytes, inputs: Sequence[tuple[np.ndarray, ...]]) -> list[list[np.ndarray]]:
        """The model's outputs for each tuple of inputs."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Temperature, throttling, power and power mode, where known."""

    @abstractmethod
    def close(self) -> None: ...

    def use_threads(self, threads: int) -> None:
        self.device = self.device.model_copy(update={"threads": threads})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
