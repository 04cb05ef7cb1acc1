"""Timing networks that have a candidate's shape and no real weights."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import cycle, islice, repeat

import numpy as np
import onnx

from edgesel.core import clock
from edgesel.core.errors import InputError
from edgesel.graph.plan import Precision
from edgesel.graph.space import FINEST_STEP, Shape, Size, Space
from edgesel.latency.model import LatencyModel, Sample, step_shapes
from edgesel.onnx_io.calibration import Calibration
from edgesel.onnx_io.files import at_precision, hollowed, with_batch_of_one
from edgesel.onnx_io.quantising import Quantiser
from edgesel.onnx_io.writing import write_onnx
from edgesel.targets.device import Timing
from edgesel.targets.target import Target

TOGETHER = 4
LEAST_PROBES = 16  # at each precision, however short the time
SECONDS_EACH = 0.03
UNREACHABLE = 0.8  # of the smallest shape's time; merged layers can make it a little faster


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
    work, ranks = space.workload(None), space.ranks(step)
    while True:
        level, sparsity = random.uniform(0.1, 1.1), random.choice([0, 0.2, 0.5, 0.9])
        shares = np.clip(level * random.lognormal(0, 0.5, len(choices)), 0, 1)
        widths = [
            int(options[np.abs(options - share * options[-1]).argmin()])
            for options, share in zip(choices, shares, strict=True)
        ]
        odds = {"dropped": sparsity, "rectified": random.random(), "ungated": random.random()}
        most = dict(zip(work.names, work.most_rank(np.array([widths]))[0], strict=True))
        paying = {name: options[options <= most[name]] for name, options in ranks.items()}
        factored = random.choice([0, 0.5, 1]) if ranks else 0
        yield Shape(
            widths=tuple(widths),
            **space.without([random.random() < odds[kind] for kind, _ in space.parts]),
            ranks=tuple(
                (name, int(random.choice(options)))
                for name, options in paying.items()
                if len(options) and random.random() < factored
            ),
            size=sizes[int(random.integers(len(sizes)))],
            precision=precision,
        )


def opening_shapes(space: Space, precision: Precision) -> list[Shape]:
    return [space.whole.model_copy(update={"precision": precision}), *step_shapes(space, precision, None)]


def timeable(target: Target, model: onnx.ModelProto) -> bytes:
    file = with_batch_of_one(model)
    return hollowed(file) if target.device.remote else file


def time_beside_reference(
    latency: LatencyModel, target: Target, files: Sequence[bytes], seconds_each: float = SECONDS_EACH
) -> list[tuple[float, Timing]]:
    """Each file's milliseconds at the speed that the target had at first, and its timing as it is now.

    Clocks and load drift over a search, so one fixed network is timed beside every batch.
    """
    space, profile = latency.space, latency.profile
    reference = probe(space, step_shapes(space, "fp32", None)[0], target.device.symmetric_int8)
    now, *timings = target.time([reference, *files], seconds_each * (len(files) + 1))
    if not (profile.yardstick_ms or now.faults):
        profile.yardstick_ms = min(now.rounds_ms)
    unit = profile.yardstick_ms or min(now.rounds_ms)
    return [(unit * float(np.median(np.divide(each.rounds_ms, now.rounds_ms))), each) for each in timings]


def time_shapes(latency: LatencyModel, target: Target, shapes: Sequence[Shape]) -> list[float]:
    """Times them, and refits the model to the result."""
    probes = [probe(latency.space, shape, target.device.symmetric_int8) for shape in shapes]
    timed = zip(shapes, time_beside_reference(latency, target, probes), strict=True)
    samples = [Sample(shape=shape, ms=ms, problems=timing.faults) for shape, (ms, timing) in timed]
    latency.learn(samples)
    return [sample.ms for sample in samples]


def survey(
    latency: LatencyModel,
    target: Target,
    sizes: Sequence[Size],
    precisions: Sequence[Precision],
    seconds: float,
    most: int,
) -> None:
    """Find the width steps, then time random shapes until `seconds` or `most` probes at each precision."""
    deadline, space, samples = clock.now() + seconds, latency.space, latency.profile.samples
    streams = {}
    for precision in precisions:
        if not set(opening := opening_shapes(space, precision)) <= {sample.shape for sample in samples}:
            time_shapes(latency, target, opening)
        streams[precision] = random_shapes(
            space, sizes, precision, latency.step(precision), len(latency.profile.samples)
        )
    for precision in cycle(precisions):
        fewest = min(sum(s.shape.precision == each for s in latency.profile.samples) for each in precisions)
        if fewest >= most or (fewest >= LEAST_PROBES and clock.now() > deadline):
            return
        time_shapes(latency, target, list(islice(streams[precision], TOGETHER)))


def refuse_impossible_time(
    latency: LatencyModel, target: Target | None, precisions: Sequence[Precision], limit: float
) -> None:
    """Before the budget is spent on it."""
    space = latency.space
    widths, size = tuple(int(choices[0]) for choices in space.widths(FINEST_STEP)), space.sizes(most=2)[-1]
    smallest = Shape(widths=widths, size=size, **space.without(repeat(True)))
    shapes = [smallest.model_copy(update={"precision": precision}) for precision in precisions]
    least = min(time_shapes(latency, target, shapes) if target else map(latency.predict, shapes))
    if limit < UNREACHABLE * least:
        raise InputError(
            f"--max-latency {limit:g} cannot be met: cut as far as it can be, this model still takes "
            f"{least:.3g} ms on {latency.profile.device.name}. Allow more, or start from a smaller model."
        )
