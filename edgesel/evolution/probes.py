"""Timing networks that have a candidate's shape and no real weights."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import cycle, islice

import numpy as np

from edgesel.evolution.latency import LatencyModel, step_shapes
from edgesel.evolution.space import Shape, Size, Space
from edgesel.graph.plan import Precision
from edgesel.onnx_io.calibration import Calibration
from edgesel.onnx_io.files import at_precision, hollowed, with_batch_of_one
from edgesel.onnx_io.quantising import Quantiser
from edgesel.onnx_io.writing import write_onnx
from edgesel.targets.target import Target

TOGETHER = 4
LEAST_PROBES = 16  # at each precision, however short the time
SECONDS_EACH = 0.03


def probe(space: Space, shape: Shape, symmetric: bool) -> bytes:
    network = space.any_of(shape)
    model = write_onnx(network)
    if shape.precision == "int8":
        model = Quantiser(model, symmetric).quantise(Calibration(defaultdict(lambda: (0.0, 4.0))))
    return hollowed(with_batch_of_one(at_precision(model, network.card, shape.precision)))


def random_shapes(
    space: Space, sizes: Sequence[Size], precision: Precision, step: int, seed: int
) -> Iterator[Shape]:
    """From barely cut to cut deeply, with widths that vary independently so that their costs separate."""
    random, choices = np.random.default_rng(seed), space.widths(step)
    while True:
        level, sparsity = random.uniform(0.1, 1.1), random.choice([0, 0.2, 0.5, 0.9])
        shares = np.clip(level * random.lognormal(0, 0.5, len(choices)), 0, 1)
        widths = [
            int(options[np.abs(options - share * options[-1]).argmin()])
            for options, share in zip(choices, shares, strict=True)
        ]
        dropped = [name for name in space.branches if random.random() < sparsity]
        yield Shape(
            widths=tuple(widths),
            dropped=tuple(dropped),
            size=sizes[int(random.integers(len(sizes)))],
            precision=precision,
        )


def opening_shapes(space: Space, precision: Precision) -> list[Shape]:
    return [space.whole.model_copy(update={"precision": precision}), *step_shapes(space, precision, None)]


def time_shapes(latency: LatencyModel, target: Target, shapes: Sequence[Shape]) -> list[float]:
    """Times them, and refits the model to the result.

    Clocks and load drift over a search. So one fixed network is timed beside every batch, and the batch is
    scaled to the speed that the target had when that network was first timed.
    """
    space, profile = latency.space, latency.profile
    yardstick = step_shapes(space, "fp32", None)[0]
    probes = [probe(space, shape, target.device.symmetric_int8) for shape in (yardstick, *shapes)]
    now, *timings = target.time(probes, SECONDS_EACH * len(probes))
    profile.yardstick_ms = profile.yardstick_ms or min(now.rounds_ms)
    times = [
        profile.yardstick_ms * float(np.median(np.divide(each.rounds_ms, now.rounds_ms))) for each in timings
    ]
    latency.learn(shapes, times)
    return times


def survey(
    latency: LatencyModel,
    target: Target,
    sizes: Sequence[Size],
    precisions: Sequence[Precision],
    seconds: float,
    most: int,
) -> None:
    """Find the width steps, then time random shapes until `seconds` or `most` probes at each precision."""
    deadline, space, samples = time.monotonic() + seconds, latency.space, latency.profile.samples
    streams = {}
    for precision in precisions:
        if not set(opening := opening_shapes(space, precision)) <= {sample.shape for sample in samples}:
            time_shapes(latency, target, opening)
        streams[precision] = random_shapes(
            space, sizes, precision, latency.step(precision), len(latency.profile.samples)
        )
    for precision in cycle(precisions):
        fewest = min(sum(s.shape.precision == each for s in latency.profile.samples) for each in precisions)
        if fewest >= most or (fewest >= LEAST_PROBES and time.monotonic() > deadline):
            return
        time_shapes(latency, target, list(islice(streams[precision], TOGETHER)))
