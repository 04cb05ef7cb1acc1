"""`bench`: time ONNX files side by side. Needs neither torch nor onnx."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from edgesel.core import progress
from edgesel.core.errors import InputError
from edgesel.core.quantities import LARGEST_SIDE, parse_duration, parse_size
from edgesel.core.task_names import parse_task
from edgesel.targets.connect import check_threads, open_target
from edgesel.targets.device import Device, FrameTiming, Timing
from edgesel.targets.onnx_files import Files, card_of, listed, read_onnx_files
from edgesel.targets.runner import speedup, with_footprint
from edgesel.targets.steadiness import unsteadiness
from edgesel.targets.target import ModelError, Size, Target

SECONDS_EACH = 2.0


class Row(Timing, frozen=True):
    """One file at one thread count."""

    file: str
    threads: int
    precision: str
    size_mb: float
    latency_ms: float  # the median, under the name that `search` gives it
    speedup: float  # over the first file, at the same thread count
    speedup_error: float | None  # half of the 95% interval; None for the first file
    accuracy: float | None = None  # in percent
    sustained: Timing | None = None
    frame: FrameTiming | None = None


class Benchmark(BaseModel, frozen=True):
    device: Device
    state: dict[str, Any]
    models: list[Row]
    clean: bool  # whether no row has a problem
    metric: str | None = None
    split: str | None = None
    frame: tuple[int, int] | None = None  # width, height


def _thread_counts(threads: int | str | Sequence[int] | None) -> list[int | None]:
    if isinstance(threads, str):
        counts: list[Any] = [int(part) if part.strip().isdecimal() else part for part in threads.split(",")]
    else:
        counts = list(threads) if isinstance(threads, Sequence) else [threads]
    for count in counts:
        check_threads(count)
    return counts or [None]


def _frame_size(frame: str | tuple[int, int]) -> tuple[int, int]:
    text = "x".join(map(str, frame)) if isinstance(frame, tuple | list) else str(frame)
    match = re.fullmatch(r"(\d{1,5})x(\d{1,5})", text.strip().lower())
    if not match or not all(0 < int(side) <= LARGEST_SIDE for side in match.groups()):
        raise InputError(
            f"--frame {frame} is not a size. Give WIDTHxHEIGHT, as 1280x720, up to {LARGEST_SIDE}."
        )
    return int(match[1]), int(match[2])


def _frame(models: dict[str, bytes], size: tuple[int, int]) -> np.ndarray:
    for name, model in models.items():
        if not (how := card_of(model).preprocessing) or how.channels not in (1, 3):
            raise InputError(
                f"{name} does not say how to prepare images. Leave out --frame, "
                "or use a file from `edgesel export` (--pick original gives the unpruned model)."
            )
    return np.random.default_rng(0).integers(256, size=(*size[::-1], 3), dtype=np.uint8)


@contextmanager
def _naming(*names: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise InputError(f"{names[error.index]}: {error.reason}") from error


def _rows(
    target: Target,
    models: dict[str, bytes],
    seconds: float,
    sustained: float,
    size: Size,
    frame: np.ndarray | None,
) -> Iterator[Row]:
    with progress.stage("Timing", seconds * len(models), timed=True), _naming(*models):
        timings = target.time(list(models.values()), seconds * len(models), size)
    frames: Sequence[FrameTiming | None] = [None] * len(models)
    if frame is not None:
        with progress.stage("Timing frames", seconds * len(models), timed=True), _naming(*models):
            frames = target.time_frames(list(models.values()), frame, seconds * len(models))
    for (name, model), timing, framed in zip(models.items(), timings, frames, strict=True):
        with progress.stage(f"Running {name} alone", sustained or 1, timed=True), _naming(name):
            alone = target.time_alone(model, sustained, size)
        merged = with_footprint(timing.model_dump(), alone.model_dump())
        merged["problems"] += unsteadiness(timing) + (
            unsteadiness(alone, "sustained run") if sustained else []
        )
        ratio, error = speedup(timings[0].model_dump(), merged)
        yield Row(
            **merged,
            file=name,
            threads=target.device.threads,
            precision=card_of(model).precision,
            size_mb=len(model) / 1e6,
            latency_ms=timing.median_ms,
            speedup=ratio,
            speedup_error=None if timing is timings[0] else error,
            sustained=alone if sustained else None,
            frame=framed,
        )


def bench(
    files: Files,
    *more_files: str | Path,
    target: str = "cpu",
    threads: int | str | Sequence[int] | None = None,
    data: str | Path | None = None,
    task: str | None = None,
    seconds: float | str = SECONDS_EACH,
    sustained: float | str | None = None,
    size: int | str | tuple[int, int] | None = None,
    frame: str | tuple[int, int] | None = None,
    seed: int = 0,
) -> Benchmark:
    """Times each file for `seconds`, in turns with the others, and compares it with the first.

    Several `threads` repeat that for each count. `sustained` then runs each file alone for that long, to
    show whether the target keeps its speed. `data` adds accuracy, computed on the target; without
    labels, that is agreement with the first file. `frame`, a width and height, also times a camera's frame
    from resizing to the decoded answer.
    """
    counts, each = _thread_counts(threads), parse_duration(seconds, "--seconds")
    alone = 0 if sustained is None else parse_duration(sustained, "--sustained")
    open_size = None if size is None else parse_size(size)
    frame_size = None if frame is None else _frame_size(frame)
    if (asked := parse_task(task)) and data is None:
        raise InputError("--task says how to score the files, which needs images. Pass --data.")
    models = read_onnx_files([*listed(files), *more_files])
    picture = _frame(models, frame_size) if frame_size else None
    rows: list[Row] = []
    with open_target(target, counts[0]) as machine:
        device, scorers = machine.device, {}
        if data is not None:
            from edgesel.api.scoring_files import FileScorer  # the readers would delay the start of timing

            opened: dict = {}
            for name, model in models.items():
                with _naming(name):
                    scorers[name] = FileScorer(name, model, machine, data, asked, seed, opened)
        scorer = next(iter(scorers.values()), None)
        if scorer and frame_size and (example := scorer.as_frame(frame_size)) is not None:
            picture = example  # noise shows a detector no boxes to decode
        for count in counts:
            machine.use_threads(count or device.threads)
            rows += _rows(machine, models, each, alone, open_size, picture)
        state = machine.state()
        # Last, because it heats the board.
        accuracies = {name: each.score(scorer) for name, each in scorers.items() if scorer}
    return Benchmark(
        device=device,
        state=state,
        models=[row.model_copy(update={"accuracy": accuracies.get(row.file)}) for row in rows],
        clean=not any(row.problems for row in rows),
        metric=scorer.measure.name if scorer else None,
        split=scorer.split_name if scorer else None,
        frame=frame_size,
    )
