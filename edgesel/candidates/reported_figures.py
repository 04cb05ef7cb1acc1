"""The figures that a run reports: latency side by side on the target, then, after the choice, test scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgesel.candidates.evaluator import Evaluator
from edgesel.candidates.recording import figures
from edgesel.core import progress
from edgesel.core.errors import TargetError
from edgesel.latency.probes import timeable
from edgesel.onnx_io.files import card_in, with_batch_of_one
from edgesel.onnx_io.running import Runtime
from edgesel.runs.folder import Run
from edgesel.runs.model_files import stored_model
from edgesel.runs.records import ORIGINAL, Entry
from edgesel.targets.device import Timing
from edgesel.targets.runner import speedup
from edgesel.targets.steadiness import unsteadiness
from edgesel.targets.target import Target

ATTEMPTS, QUIET, MOST_RISE = 3, 0.1, 0.2
CHECKED_IMAGES = 8
MOST_ERROR = {"fp32": 0.01, "fp16": 0.05, "int8": 0.15}
TOGETHER_BYTES = 150_000_000  # a board must hold all the models that are timed together


def time_entries(
    run: Run, target: Target, entries: Sequence[Entry], seconds: float, attempts: int = ATTEMPTS
) -> None:
    """Each group is interleaved with the original, so that drifting clocks cancel out of the speed-ups.

    Every latency in the run is then the original's over a speed-up, and so compares with every other.
    """
    original, others = run.entries[ORIGINAL], [entry for entry in entries if entry.id != ORIGINAL]
    numbers = np.cumsum([run.file(entry.id, "onnx").stat().st_size for entry in others]) // TOGETHER_BYTES
    groups = [[others[at] for at in np.flatnonzero(numbers == number)] for number in set(numbers)] or [[]]
    figures_of, times = dict[str, dict[str, Any]](), []
    for group in ([original, *group] for group in groups):
        models = [timeable(target, stored_model(run, entry)) for entry in group]
        timings, doubts = _quietest(target, models, seconds / len(groups), original.latency_ms, attempts)
        times.append(timings[0].median_ms)
        for entry, timing in zip(group, timings, strict=True):
            ratio, error = speedup(dict(timings[0]), dict(timing))
            figures_of[entry.id] = {
                "speedup": ratio,
                "speedup_error": 0.0 if entry is original else error,
                "problems": timing.problems + doubts,
            }
    for entry in list(run.entries.values()):
        if (entry := entry.having(**figures_of.get(entry.id, {}))).speedup:
            run.log(entry.having(latency_ms=min(times) / entry.speedup))


def _quietest(
    target: Target, models: list[bytes], seconds: float, earlier_ms: float | None, most: int
) -> tuple[list[Timing], list[str]]:
    """Other work slows a large model more than a small one, which flatters the speed-up. So try again."""
    attempts = []
    for _ in range(most):
        timings = target.time(models, seconds)
        doubts = unsteadiness(timings[0])
        rise = timings[0].median_ms / earlier_ms - 1 if earlier_ms else 0
        if rise > MOST_RISE:
            doubts.append(
                f"The original ran {rise:.0%} slower than at the start. Confirm with `edgesel bench`."
            )
        # How far the medians lie above the best rounds, which other work disturbed least.
        disturbed = max(timing.median_ms / min(timing.rounds_ms) - 1 for timing in timings)
        attempts.append((timings[0].median_ms * (1 + disturbed), timings, doubts))
        if not doubts and max(disturbed, rise) < QUIET:
            break
    return min(attempts, key=lambda attempt: attempt[0])[1:]


def score_on_test(run: Run, evaluator: Evaluator, entry: Entry) -> None:
    evaluation = evaluator.evaluate(evaluator.original if entry.id == ORIGINAL else stored_model(run, entry))
    run.log(run.entries[entry.id].having(**figures("test", evaluation)))


def check_on_target(run: Run, target: Target, val: Evaluator) -> None:
    """INT8 and fp16 differ between processors, so the chosen file must give the same answers over there."""
    if not target.device.remote and target.device.provider == "cpu":
        return
    while True:
        entry, count = run.chosen, min(CHECKED_IMAGES, len(val.split))
        model = stored_model(run, entry)
        inputs = val.split.inputs(np.arange(count), card_in(model).preprocessing)
        singly = [tuple(np.ascontiguousarray(x[index : index + 1]) for x in inputs) for index in range(count)]
        there = [
            np.concatenate(parts) for parts in zip(*target.run(with_batch_of_one(model), singly), strict=True)
        ]
        errors = [
            np.linalg.norm(ours.astype(float) - theirs) / (np.linalg.norm(ours.astype(float)) + 1e-12)
            for ours, theirs in zip(Runtime(model)(inputs), there, strict=True)
        ]
        if np.max(errors) <= MOST_ERROR[entry.precision]:
            return
        problem = (
            f"{entry.id} gives other outputs on {target.device.name} than here ({np.max(errors):.0%} apart)."
        )
        if entry.id == ORIGINAL:
            raise TargetError(f"{problem} Check the board's onnxruntime.")
        progress.note(f"{problem} It is ruled out.")
        run.log(entry.having(wrong_on_target=True, problems=[*entry.problems, problem]))
