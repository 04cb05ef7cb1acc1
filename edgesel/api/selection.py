"""`select`: remove the same share of every group, by one method."""

import math
import time
from pathlib import Path
from typing import Any, cast, get_args

import torch

from edgesel.api.manifests import describe
from edgesel.api.opening import Model, ModelOptions
from edgesel.api.preparation import Metric, prepare_job, prepare_model
from edgesel.api.reporting import close_with_report
from edgesel.candidates.evaluator import Evaluator
from edgesel.candidates.evidence import keep_outline, keep_pictures, keep_relevance
from edgesel.candidates.job import Job, Subject
from edgesel.candidates.recording import record
from edgesel.candidates.reported_figures import score_on_test, time_entries
from edgesel.core import progress
from edgesel.core.errors import EdgeselError, InputError
from edgesel.core.quantities import check_seed
from edgesel.core.task_names import TaskName, parse_task
from edgesel.graph.network import Network
from edgesel.graph.plan import Plan
from edgesel.onnx_io.parity import verified_onnx
from edgesel.runs.folder import Result, Run, check_destination, writing_run
from edgesel.runs.records import ORIGINAL
from edgesel.selection.fixed_size import WITHOUT_DATA, Method, Selector, removal_counts
from edgesel.targets.connect import open_target
from edgesel.training.devices import choose_device, seeded

TIMING_SECONDS = 0.6
SELECTED = "selected"


def select(
    model: Model,
    data: Any = None,
    *,
    method: str,
    remove: float | str,
    layers: str | None = None,
    repair: bool = False,
    retrain: int = 0,
    lr: float | None = None,
    task: str | None = None,
    metric: Metric | None = None,
    target: str = "cpu",
    threads: int | None = None,
    weights: str | Path | None = None,
    size: Any = None,
    mean: Any = None,
    std: Any = None,
    bgr: bool = False,
    seed: int = 0,
    device: str = "auto",
    output: str | Path | None = None,
    force: bool = False,
) -> Result:
    """`remove` is "25%" or 0.25. Weights are only sliced, unless `repair` or `retrain` (epochs) is given."""
    began, share = time.monotonic(), _parse_share(remove)
    if method not in get_args(Method):
        raise InputError(f"--method {method} is unknown. Choose from {', '.join(get_args(Method))}.")
    check_seed(seed)
    if retrain < 0:
        raise InputError(f"--retrain {retrain} is out of range. Give a number of epochs.")
    if lr is not None and not (retrain and 0 < lr < math.inf):
        raise InputError(f"--lr {lr} has to be above 0, and to go with --retrain EPOCHS.")
    wants = {
        f"--method {method}": method not in WITHOUT_DATA,
        "--repair": repair,
        "--retrain": retrain,
        "--metric": metric,
        "--task": (asked := parse_task(task)),
    }
    if data is None and any(wants.values()):
        raise InputError(f"{next(filter(wants.get, wants))} needs images. Pass --data.")
    check_destination(output, force=force)
    options, place = ModelOptions(weights, size, mean, std, bgr), choose_device(device)
    settings = {
        "method": method,
        "remove": share,
        "layers": layers,
        "repair": repair,
        "retrain": retrain,
        "lr": lr,
        "seed": seed,
        "target": target,
    }

    with open_target(target, threads) as timer, seeded(seed, place):
        subject = _prepare(model, data, options, seed, asked, metric, place)
        selector, counts = Selector(subject, seed), removal_counts(subject, share, layers)
        if lr and not selector.retrains_on_labels:
            raise InputError("--lr is for classifiers with labels; other models are distilled. Leave it out.")
        original = verified_onnx(subject.original)
        with writing_run(
            output, describe("select", subject, data, settings | vars(options)), force=force
        ) as run:
            plan = selector.plan(cast(Method, method), counts)
            network = selector.network(plan, repair=repair, retrain=retrain, lr=lr)
            _report(run, subject, original, network, plan, method)
            time_entries(run, timer, list(run.entries.values()), TIMING_SECONDS)
            run.manifest.device, run.manifest.device_state = timer.device, timer.state()
            run.manifest.chosen, run.manifest.seconds = SELECTED, time.monotonic() - began
            run.save()
            _keep_evidence(run, selector)
            close_with_report(run)
            return run.result()


def _parse_share(remove: float | str) -> float:
    text = str(remove).strip()
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0 < share < 1:
        raise InputError(f"--remove {remove} is not a share between none and all. Write 25% or 0.25.")
    return share


def _prepare(
    model: Model,
    data: Any,
    options: ModelOptions,
    seed: int,
    task: TaskName | None,
    metric: Metric | None,
    device: torch.device,
) -> Subject:
    if data is None:
        subject = prepare_model(model, options)
        for note in subject.notes:
            progress.note(note)
    else:
        subject = prepare_job(model, data, options, seed=seed, task=task, metric=metric, device=device)
    if (card := subject.original.card).preprocessing and not card.guessed:
        progress.note(f"Input: {card.preprocessing}.")
    if not subject.channels.groups:
        raise EdgeselError(f"No channel of {subject.name} can be removed. `edgesel inspect` says why.")
    return subject


def _report(run: Run, subject: Subject, original: Any, network: Network, plan: Plan, method: str) -> None:
    pruned = verified_onnx(network)
    val = Evaluator(original, subject.task, subject.data.val) if isinstance(subject, Job) else None
    record(run, ORIGINAL, subject.original, Plan(), original, val.evaluate(original) if val else None)
    record(run, SELECTED, network, plan, pruned, val.evaluate(pruned) if val else None, order=method)
    if isinstance(subject, Job):
        run.manifest.metric = subject.task.score_name
        run.manifest.examples = {"train": len(subject.data.train), "val": len(subject.data.val)}
        if subject.data.test:
            test, run.manifest.examples["test"] = (
                Evaluator(original, subject.task, subject.data.test),
                len(subject.data.test),
            )
            for entry in list(run.entries.values()):
                score_on_test(run, test, entry)


def _keep_evidence(run: Run, selector: Selector) -> None:
    """All that `select` has at hand: it times no probes, and not every method measures sensitivity."""
    val = selector.job.data.val if isinstance(selector.subject, Job) else None
    keep_outline(run, selector.channels, val)
    if "sensitivity" in vars(selector):
        keep_relevance(run, selector.sensitivity)
    if val:
        keep_pictures(run, val)
