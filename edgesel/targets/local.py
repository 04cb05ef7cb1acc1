"""This machine's CPU, timed inside this process."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from edgesel.core.errors import TargetError
from edgesel.targets import runner
from edgesel.targets.device import Device, FrameTiming, Timing
from edgesel.targets.piped import PipedTarget
from edgesel.targets.target import ModelError, Size, Target


@contextmanager
def _translating() -> Iterator[None]:
    try:
        yield
    except runner.Failure as error:
        raise (
            TargetError(str(error)) if error.model is None else ModelError(str(error), error.model)
        ) from error


class LocalTarget(Target):
    def __init__(self, threads: int | None) -> None:
        with _translating():
            self.device = Device(**runner.describe("cpu", threads))
        self._helper: PipedTarget | None = None

    def time(self, models: Sequence[bytes], seconds: float, size: Size = None) -> list[Timing]:
        with _translating():
            return [
                Timing(**each) for each in runner.time_models(models, self.device.model_dump(), seconds, size)
            ]

    def time_alone(self, model: bytes, seconds: float, size: Size = None) -> Timing:
        return self._other_process().time_alone(model, seconds, size)

    def time_frames(self, models: Sequence[bytes], frame: np.ndarray, seconds: float) -> list[FrameTiming]:
        return self._other_process().time_frames(models, frame, seconds)  # it sets OpenCV's threads

    def _other_process(self) -> PipedTarget:
        self._helper = self._helper or PipedTarget("cpu", self.device.threads)
        self._helper.use_threads(self.device.threads)
        return self._helper

    def run(self, model: bytes, inputs: Sequence[tuple[np.ndarray, ...]]) -> list[list[np.ndarray]]:
        with _translating():
            return runner.run_model(model, self.device.model_dump(), inputs)

    def state(self) -> dict[str, Any]:
        return runner.state()

    def close(self) -> None:
        if self._helper:
            self._helper.close()
