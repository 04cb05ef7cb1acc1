"""What each part of the search adds: one cut, made again with that part taken out.

Two whole searches differ by more than most parts are worth. So every cut here has the same parent, the same
saving to reach and the same seconds of training. Each task has a core to itself. Test images are not read.
"""

import json
import math
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from multiprocessing import get_context
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.classifiers import task_parser, tasks_in
from benchmarks.handicaps import HANDICAPS, applies
from benchmarks.searches import RESULTS, milliseconds, print_header, print_row
from edgesel import search
from edgesel.onnx_io.files import with_batch_of_one
from edgesel.searching.genetic.archive import Archive
from edgesel.searching.steps import Cut


class Finished(Exception):
    """Ends the search before it scores test."""


def make_cuts(log, folder, arguments):
    steps, original = log.steps, log.parents[0]
    steps.deadline = math.inf
    (folder / "original.onnx").write_bytes(with_batch_of_one(steps.builder.evaluator.original))
    shrinkage = min(steps.ladder, key=lambda each: abs(each + 2 * math.log(arguments.scale)))
    parent = log.record(*log.resize(original, shrinkage))
    cut = Cut(math.log(arguments.speedup), arguments.seconds, [parent.recipe], rivals=1, resize=False)
    for seed in arguments.seeds:
        for handicap in arguments.handicaps:
            kept, patches = folder / f"{handicap}-{seed}.json", HANDICAPS[handicap]
            if kept.exists() or not applies(handicap, steps):
                continue
            steps.proposer.archive, steps.proposer.contests = Archive(steps.proposer.settings, seed), []
            with ExitStack() as stack:
                # A cut with rivals holds the contest between criteria. The rivals themselves are not wanted.
                for name, value in (patches | {"searching.genetic.proposer._rivals": lambda *_: []}).items():
                    stack.enter_context(patch(f"edgesel.{name}", value))
                (child,) = log.cut(parent, cut)
            kept.with_suffix(".onnx").write_bytes(with_batch_of_one(child.candidate.model))
            kept.write_text(json.dumps({"loss": child.loss, "drop": child.entry.val_drop}))
    raise Finished


def ablate(task, core, arguments):
    name, model, data = task
    os.sched_setaffinity(0, [core])
    torch.set_num_threads(1)
    (folder := RESULTS / "ablation" / f"{name}-{arguments.seconds:g}s").mkdir(parents=True, exist_ok=True)
    with (
        patch(
            "edgesel.searching.pipeline.follow_schedule", lambda log, *_: make_cuts(log, folder, arguments)
        ),
        suppress(Finished),
    ):
        # One core for twenty minutes samples as many images as the default does on two.
        search(model, data, precision="int8", threads=1, budget="20m", output=folder / "run", force=True)
    return folder


def print_table(folder):
    files = {handicap: sorted(folder.glob(f"{handicap}-*.json")) for handicap in HANDICAPS}
    models = [each.with_suffix(".onnx") for group in files.values() for each in group]
    original, *times = milliseconds([folder / "original.onnx", *models])
    speedups = dict(zip(models, original / np.array(times), strict=True))
    print_header(folder.name, "Speed-up", "Val loss", "Mean", "Mean val drop")
    for handicap, group in files.items():
        if figures := [json.loads(each.read_text()) for each in group]:
            losses = [each["loss"] for each in figures]
            print_row(
                handicap,
                f"{np.mean([speedups[each.with_suffix('.onnx')] for each in group]):.1f}x",
                ", ".join(f"{loss:.2f}" for loss in losses),
                f"{np.mean(losses):.3f}",
                f"{np.mean([each['drop'] for each in figures]):.1f}",
            )


def main():
    parser = task_parser(__doc__)
    parser.add_argument("--scale", type=float, default=5 / 7, help="of the parent's input sides")
    parser.add_argument("--speedup", type=float, default=1.7, help="that each cut aims at, over the parent")
    parser.add_argument("--seconds", type=float, default=20, help="of training")
    parser.add_argument("--handicaps", nargs="+", choices=HANDICAPS, default=list(HANDICAPS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments, cores = parser.parse_args(), sorted(os.sched_getaffinity(0))
    if len(tasks := tasks_in(arguments)) > len(cores):
        parser.error(f"Each task needs a core, so name at most {len(cores)} with --only.")
    with ProcessPoolExecutor(len(tasks), get_context("spawn")) as pool:
        folders = list(pool.map(ablate, tasks, cores, [arguments] * len(tasks)))
    for folder in folders:
        print_table(folder)


if __name__ == "__main__":
    main()
