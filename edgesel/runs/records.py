"""What a run says about itself and about each candidate. A value that was not measured is None."""

from typing import Any, Literal

from pydantic import BaseModel

from edgesel.core.breakdown import Breakdown
from edgesel.core.task_names import TaskName
from edgesel.graph.plan import Precision
from edgesel.targets.device import Device

VERSION = 2
ORIGINAL = "original"
Objective = Literal["latency", "parameters"]


class Entry(BaseModel, frozen=True):
    id: str
    network: str  # entries that differ only in precision share one
    parameters: int
    precision: Precision
    input_size: tuple[int, int] | None
    window: tuple[int, int] | None = None  # the middle of the input, where the model reads only that
    latency_ms: float | None = None
    predicted_latency_ms: float | None = None
    speedup: float | None = None
    speedup_error: float | None = None
    val_accuracy: float | None = None
    val_drop: float | None = None
    val_drop_interval: tuple[float, float] | None = None
    cautious_drop: float | None = None  # the drop to expect on new images
    val_breakdown: Breakdown | None = None
    test_accuracy: float | None = None
    test_drop: float | None = None
    test_drop_interval: tuple[float, float] | None = None
    test_breakdown: Breakdown | None = None
    order: str | None = None  # what chose its channels
    wrong_on_target: bool = False
    problems: list[str] = []

    @property
    def best_known_ms(self) -> float | None:
        return self.latency_ms or self.predicted_latency_ms

    @property
    def input_described(self) -> str:
        size = "{}x{}".format(*self.input_size) if self.input_size else "-"
        return size + (" (middle {}x{})".format(*self.window) if self.window else "")

    def speedup_over(self, original: Entry) -> float | None:
        """Measured where it was, else from the best latencies known."""
        ms, base = self.best_known_ms, original.best_known_ms
        return self.speedup or (base / ms if base and ms else None)

    def having(self, **values: Any) -> Entry:
        return self.model_copy(update=values)


class ScarceClass(BaseModel, frozen=True):
    """One with too few val images to be judged on them alone."""

    name: str
    val_images: int
    train_images: int  # kept out of recovery, and judged too


class Manifest(BaseModel):
    version: int = VERSION
    command: Literal["search", "select"]
    model: str
    data: str | None
    options: dict[str, Any]
    fingerprint: str  # of the weights and the data, so that a run resumes only on its own
    versions: dict[str, str]
    task: TaskName | None = None
    labelled: bool = True  # if not, the original's answers stand in for labels
    metric: str | None = None
    class_names: list[str] | None = None
    examples: dict[str, int] = {}  # used from each split
    scarce_classes: list[ScarceClass] = []
    device: Device | None = None
    device_state: dict[str, Any] = {}
    notes: list[str] = []
    seconds: float = 0
    chosen: str | None = None  # set when the run has finished
