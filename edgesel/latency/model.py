"""Latency on the target as a function of shape, fitted to timings of whole networks."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel
from scipy.optimize import nnls

from edgesel.graph.plan import Plan, Precision
from edgesel.graph.space import Shape, Size, Space
from edgesel.targets.device import Device

STEPS = (16, 8, 4)
NARROW = 32
RIDGE = 0.1  # shares time among terms that the probes cannot tell apart


class Sample(BaseModel, frozen=True):
    shape: Shape
    ms: float
    problems: list[str] = []  # throttling or a fallback while it was timed


class Profile(BaseModel):
    version: int = 1
    model: str  # the signature of the model's structure
    device: Device
    yardstick_ms: float | None = None  # the reference network's time; samples are scaled to match it
    samples: list[Sample] = []


def step_shapes(space: Space, precision: Precision, size: Size) -> list[Shape]:
    """Narrow networks a few channels apart, where one step is a large share of the time."""
    return [
        Shape(
            widths=tuple(width if width < NARROW else NARROW - less for width in space.whole.widths),
            size=size,
            precision=precision,
        )
        for less in (0, *STEPS)
    ]


def dropped_flags(space: Space, shapes: Sequence[Shape | Plan]) -> np.ndarray:
    return np.array([[name in getattr(each, kind) for kind, name in space.parts] for each in shapes], float)


def genes(space: Space, shapes: Sequence[Shape]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Widths, flags for what is dropped, and each layer's rank, or 0 where it is whole."""
    names, ranks = space.workload(None).names, [dict(shape.ranks) for shape in shapes]
    return (
        np.array([shape.widths for shape in shapes], float),
        dropped_flags(space, shapes),
        np.array([[each.get(name, 0) for name in names] for each in ranks], float),
    )


class LatencyModel:
    def __init__(self, space: Space, profile: Profile) -> None:
        self.space, self.profile = space, profile
        self._fits: dict[Precision, np.ndarray] = {}

    def learn(self, samples: Sequence[Sample]) -> None:
        self.profile.samples += samples
        self._fits.clear()

    def samples(self, precision: Precision) -> list[Sample]:
        """The clean ones, unless the target had a problem for most of the time: that is then its speed."""
        found = [sample for sample in self.profile.samples if sample.shape.precision == precision]
        clean = [sample for sample in found if not sample.problems]
        return clean if 2 * len(clean) > len(found) else found

    def step(self, precision: Precision) -> int:
        """The fewest channels whose removal saves at least half of its proportional share."""
        timed = {sample.shape.widths: sample.ms for sample in reversed(self.samples(precision))}
        wanted = [shape.widths for shape in step_shapes(self.space, precision, None)]
        if not timed.keys() >= set(wanted):
            return STEPS[0]
        times = [timed[widths] for widths in wanted]
        saved = dict(zip(STEPS, times[0] - np.array(times[1:]), strict=True))
        step = STEPS[0]
        for finer in STEPS[1:]:
            if saved[finer] <= max(0.5 * saved[STEPS[0]] * finer / STEPS[0], 0.03 * times[0]):
                break
            step = finer
        return step

    def coefficients(self, precision: Precision) -> np.ndarray:
        if precision not in self._fits:
            rows = [
                self.space.workload(s.shape.size).features(*genes(self.space, [s.shape]))[0] / s.ms
                for s in self.samples(precision)
            ]
            scale = np.max(rows, 0) + 1e-30
            system = np.vstack([rows / scale, RIDGE * np.eye(len(scale))])
            wanted = np.concatenate([np.ones(len(rows)), np.zeros(len(scale))])
            self._fits[precision] = nnls(system, wanted, maxiter=100 * len(scale))[0] / scale
        return self._fits[precision]

    def predict_many(
        self, widths: np.ndarray, dropped: np.ndarray, ranks: np.ndarray, size: Size, precision: Precision
    ) -> np.ndarray:
        return self.space.workload(size).features(widths, dropped, ranks) @ self.coefficients(precision)

    def predict(self, shape: Shape, float_layers: int = 0) -> float:
        """`float_layers` are the first ones of an INT8 model."""
        ms = float(self.predict_many(*genes(self.space, [shape]), shape.size, shape.precision)[0])
        if float_layers and shape.precision == "int8":
            fp32, int8 = self.by_layer(shape.model_copy(update={"precision": "fp32"})), self.by_layer(shape)
            ms += float((fp32 - int8)[fp32 + int8 > 0][:float_layers].sum())  # a dropped layer takes no time
        return ms

    def by_layer(self, shape: Shape) -> np.ndarray:
        """Milliseconds in each of the original's layers."""
        return self.space.workload(shape.size).layer_times(
            *genes(self.space, [shape]), self.coefficients(shape.precision)
        )
