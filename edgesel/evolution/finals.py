"""The figures that a run reports: latency side by side on the target, then, after the choice, test scores."""

from collections.abc import Sequence

import numpy as np

from edgesel.evolution.examiner import Examiner
from edgesel.evolution.recording import figures, stored_model
from edgesel.onnx_io.files import hollowed, with_batch_of_one
from edgesel.runs.folder import Run
from edgesel.runs.records import ORIGINAL, Entry
from edgesel.targets.runner import speedup
from edgesel.targets.target import Target

TOGETHER_BYTES = 150_000_000  # a board must hold all the models that are timed together


def time_entries(run: Run, target: Target, entries: Sequence[Entry], seconds: float) -> None:
    """Each group is interleaved with the original, so that drifting clocks cancel out of the speed-ups."""

    def timeable(entry: Entry) -> bytes:
        model = with_batch_of_one(stored_model(run, entry))
        return hollowed(model) if target.device.remote else model

    others = [entry for entry in entries if entry.id != ORIGINAL]
    sizes = np.cumsum([run.file(entry.id, "onnx").stat().st_size for entry in others])
    groups = [
        [
            run.entries[ORIGINAL],
            *(e for e, at in zip(others, sizes // TOGETHER_BYTES, strict=True) if at == number),
        ]
        for number in sorted(set(sizes // TOGETHER_BYTES) or {0})
    ]
    for group in groups:
        timings = target.time([timeable(entry) for entry in group], seconds / len(groups))
        for entry, timing in zip(group, timings, strict=True):
            ratio, error = speedup(dict(timings[0]), dict(timing))
            measured = {
                "latency_ms": timing.median_ms,
                "speedup": ratio,
                "speedup_error": 0.0 if entry.id == ORIGINAL else error,
            }
            run.log(run.entries[entry.id].having(**measured, problems=timing.problems))


def score_on_test(run: Run, examiner: Examiner, entry: Entry) -> None:
    verdict = examiner.verdict(examiner.original if entry.id == ORIGINAL else stored_model(run, entry))
    run.log(run.entries[entry.id].having(**figures("test", verdict)))
