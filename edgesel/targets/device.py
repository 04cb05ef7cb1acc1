"""What a target is, and what it measured."""

import hashlib
from typing import Literal

from pydantic import BaseModel


class Device(BaseModel, frozen=True):
    name: str
    architecture: str
    processor: str
    features: list[str] = []  # the instruction sets that decide which kernels run
    system: str = ""  # a Jetson's release, which fixes its CUDA and TensorRT
    power_mode: str = ""
    onnxruntime: str
    provider: Literal["cpu", "cuda", "tensorrt"]
    threads: int
    cores: int = 1
    max_opset: int
    precisions: list[Literal["fp32", "int8", "fp16"]]
    symmetric_int8: bool
    remote: bool = False

    @property
    def key(self) -> str:
        """The same wherever timings can stand in for each other."""
        return hashlib.sha256(self.model_dump_json(exclude={"remote", "cores"}).encode()).hexdigest()[:16]

    @property
    def hardware_and_runtime(self) -> str:
        return ", ".join(
            filter(None, (self.name, self.power_mode, f"onnxruntime {self.onnxruntime}", self.provider))
        )

    def __str__(self) -> str:
        return f"{self.hardware_and_runtime}, {self.threads} thread{'s' * (self.threads != 1)}"


class FrameTiming(BaseModel, frozen=True):
    """Medians of the steps that `deploy/infer.py` takes from a camera's frame to its answer."""

    prepare_ms: float
    model_ms: float
    decode_ms: float
    total_ms: float
    opencv: bool  # whether the target has it


class Timing(BaseModel, frozen=True):
    median_ms: float
    p90_ms: float
    p99_ms: float
    load_ms: float
    rounds_ms: list[float]  # each round's median; models timed together share their rounds
    runs: int
    problems: list[str] = []  # empty for a clean result
    temperature_c: float | None = None  # the highest during the run
    # Known only for a model that was timed alone.
    peak_memory_mb: float | None = None
    watts: float | None = None
    energy_mj: float | None = None

    @property
    def faults(self) -> list[str]:
        """The problems that are known to have changed the result."""
        return [problem for problem in self.problems if "is unknown" not in problem]
