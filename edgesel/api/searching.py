"""`search`: the fastest model that keeps to the accuracy limit."""

import math
import shlex
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, cast, get_args

from edgesel.api.manifests import describe, is_of_version_1_job
from edgesel.api.opening import Model, ModelOptions
from edgesel.api.preparation import Metric, prepare_job
from edgesel.api.quantising_files import PrecisionSearch, job_for_file
from edgesel.api.reporting import close_with_report
from edgesel.candidates.cluster import connected
from edgesel.core import clock, progress
from edgesel.core.errors import EdgeselError, InputError, TargetError
from edgesel.core.interrupts import interruptible
from edgesel.core.quantities import check_seed, parse_duration
from edgesel.core.task_names import parse_task
from edgesel.graph.plan import Precision
from edgesel.latency.profiles import cached_profile, read_profile
from edgesel.onnx_io.importing.untrainable import UntrainableError
from edgesel.onnx_io.parity import verified_onnx
from edgesel.ranking.orders import COMPETING, CRITERIA, Criterion
from edgesel.runs.constraint import DEFAULT_DROP, check_points
from edgesel.runs.folder import Result, Run, check_destination, writing_run
from edgesel.runs.records import Manifest, Objective
from edgesel.searching.goal import Goal
from edgesel.searching.pipeline import Search
from edgesel.targets.connect import open_target
from edgesel.targets.device import Device
from edgesel.training.devices import choose_device, seeded
from edgesel.training.memory import reusing_memory


def search(
    model: Model,
    data: Any,
    *,
    max_drop: float | None = None,
    max_class_drop: float | None = None,
    max_latency: float | None = None,
    budget: float | str = "10m",
    minimize: str = "latency",
    target: str | Path = "cpu",
    threads: int | None = None,
    precision: str = "auto",
    keep_size: bool = False,
    crop: bool = False,
    rank: str = "auto",
    task: str | None = None,
    metric: Metric | None = None,
    weights: str | Path | None = None,
    size: Any = None,
    mean: Any = None,
    std: Any = None,
    bgr: bool = False,
    seed: int = 0,
    device: str = "auto",
    scheduler: str | None = None,
    output: str | Path | None = None,
    resume: bool = False,
    force: bool = False,
    began: float | None = None,
) -> Result:
    """`budget` is in seconds or as "10m", counted from `began` (a `time.monotonic()`), or from now."""
    began, seconds, target = began or clock.now(), parse_duration(budget, "--budget"), str(target)
    _one_of("--minimize", minimize, get_args(Objective))
    _one_of("--precision", precision, ("auto", *get_args(Precision)))
    _one_of("--rank", rank, ("auto", *CRITERIA))
    check_points("--max-drop", max_drop)
    check_points("--max-class-drop", max_class_drop)
    if max_latency is not None and not (isinstance(max_latency, int | float) and 0 < max_latency < math.inf):
        raise InputError(f"--max-latency {max_latency} is no time. Give milliseconds, such as 33.")
    if max_latency and minimize != "latency":
        raise InputError("--max-latency aims at a time, and --minimize parameters at a size. Choose one.")
    if max_drop is None and not max_latency:
        max_drop = DEFAULT_DROP
    asked = parse_task(task)
    if crop and keep_size:
        raise InputError(
            "--crop lets a model read less of its input, and --keep-size forbids that. Choose one."
        )
    check_seed(seed)
    if resume and force:
        raise InputError("--resume goes on with a run and --force replaces it. Choose one.")
    check_destination(output, force=force, resume=resume)
    options = ModelOptions(weights, size, mean, std, bgr)
    place = choose_device("cpu" if scheduler and device == "auto" else device)  # workers may have no GPU
    settings = {
        "max_drop": None if max_drop is None else float(max_drop),
        "max_class_drop": None if max_class_drop is None else float(max_class_drop),
        "max_latency": max_latency and float(max_latency),
        "minimize": minimize,
        "precision": precision,
        "keep_size": keep_size,
        "crop": crop,
        "rank": rank,
        "seed": seed,
    }

    with (
        progress.stage("Searching", seconds - (clock.now() - began), timed=True),
        nullcontext() if target.endswith(".json") else open_target(target, threads) as timer,
        connected(scheduler) if scheduler else nullcontext() as cluster,
        seeded(seed, place),
        reusing_memory(),
    ):
        progress.status("reading the model and the data")
        prepare = partial(prepare_job, data=data, options=options, seed=seed, task=asked, metric=metric)
        try:
            job, searcher = prepare(model, keep_size=keep_size, device=place), Search
            original = verified_onnx(job.original)
        except UntrainableError as error:
            (job, original), searcher = job_for_file(error, prepare, bool(timer)), PrecisionSearch
        profile = (
            cached_profile(job.space, timer.device) if timer else read_profile(target, job.space, threads)
        )
        criteria = COMPETING if rank == "auto" else [cast(Criterion, rank)]
        precisions = _precisions(precision, profile.device, timed=bool(timer))
        goal = Goal(cast(Objective, minimize), precisions, criteria, seconds, began, seed)
        given = settings | vars(options) | {"budget": seconds, "target": target, "threads": threads}
        manifest = describe("search", job, data, given, settings, profile.device.key, job.task.score_name)

        def same_job(stored: Manifest) -> bool:
            if stored.version == 1 and is_of_version_1_job(stored, job, settings, profile.device.key):
                stored.fingerprint, stored.options = manifest.fingerprint, manifest.options
            return stored.fingerprint == manifest.fingerprint

        with writing_run(output, manifest, force=force, resume=same_job if resume else None) as run:
            try:
                with interruptible():
                    searcher(job, original, run, timer, profile, goal, cluster).complete()
            except (KeyboardInterrupt, TargetError) as error:
                folder = shlex.quote(str(run.path))
                advice = f"The work so far is in {folder}: export it, or search again with --resume."
                if isinstance(error, TargetError):
                    raise TargetError(f"{error} {advice}") from error
                error.add_note(advice)
                raise
            run.manifest.seconds += clock.now() - began
            run.save()
            close_with_report(run)
            _insist_on_latency(run)
            return run.result()


def _insist_on_latency(run: Run) -> None:
    """An error, so that no script goes on to ship a model that is too slow."""
    constraint, nearest = run.constraint, run.chosen
    if constraint.fast_enough(nearest):
        return
    cure = "Allow more --max-latency or a longer --budget."
    if in_time := list(filter(constraint.fast_enough, run.entries.values())):
        best = min(in_time, key=constraint.drop_of)
        cure = (
            f"{best.id} is fast enough, but loses {best.val_drop:.2f} points ({constraint.objection(best)}). "
            "Loosen a limit, or allow a longer --budget."
        )
    raise EdgeselError(
        f"No model meets --max-latency {constraint.max_latency:g}. "
        f"The fastest that may be chosen is {nearest.id}, at {nearest.best_known_ms:.3g} ms. "
        f"{cure} The run and its report are in {shlex.quote(str(run.path))}."
    )


def _one_of(option: str, value: str, allowed: Sequence[str]) -> None:
    if value not in allowed:
        raise InputError(f"{option} {value} is unknown. Choose from {', '.join(allowed)}.")


def _precisions(asked: str, device: Device, timed: bool) -> list[Precision]:
    bundled = ("fp32",) if device.symmetric_int8 else ("fp32", "int8")  # what a profile's probes stand for
    available = [precision for precision in device.precisions if timed or precision in bundled]
    if asked != "auto" and asked not in available:
        raise InputError(
            f"{device.name} cannot time {asked}. Choose --precision from auto, {', '.join(available)}."
        )
    return [precision for precision in available if asked in ("auto", precision)]
