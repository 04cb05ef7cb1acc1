"""edgesel against the best of today's tools: one point of accuracy, the same wall time, one thread.

Both sides choose on val and are scored once on test. All files are timed together, in one process.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.five_tasks import task_parser, tasks_in
from benchmarks.main_job import exported, milliseconds, searched, session_of
from benchmarks.peer_tools import accuracy, peer_tries
from edgesel import export, load
from edgesel.core.quantities import parse_duration
from edgesel.data.reading import open_data
from edgesel.models.sources import load_model
from edgesel.runs.choosing import choose
from edgesel.runs.folder import open_run

RESULTS = Path(__file__).parent / "results"
HEADER = "| Task | Precisions | Best peer | Peer | Its test drop | edgesel | Its test drop | Ratio |"


def in_fp32(run):
    """The chosen network without INT8: what a board with no fast integers would get."""
    return export(load(run.path), run.path / "fp32.onnx", force=True).path


def compare(name, model, data, arguments, axes):
    folder, peers = (
        RESULTS / "searches" / f"{name}-{arguments.budget}",
        RESULTS / "peers" / f"{name}-{arguments.peer_budget}",
    )
    tries = peer_tries(model, data, peers, parse_duration(arguments.peer_budget, "--peer-budget"))
    searched(model, data, folder, arguments.budget)
    run, test, preprocessing = open_run(folder), open_data(data).test, load_model(model).preprocessing
    chosen = choose(run.entries.values(), 1, "latency")
    ours = {"any": exported(folder, chosen.id), "fp32": in_fp32(run)}
    times = milliseconds(
        [session_of(path) for path in (*ours.values(), *(peers / each["file"] for each in tries))]
    )
    speedups = times[len(ours)] / np.array(times)
    for each, speedup in zip(tries, speedups[len(ours) :], strict=True):
        each |= {"speedup": speedup, "drop": tries[0]["val_accuracy"] - each["val_accuracy"]}

    def lost(path, side):
        return run.entries["original"].test_accuracy - accuracy(path, test, preprocessing.at((side, side)))

    for (precisions, path), speedup in zip(ours.items(), speedups, strict=False):
        passing = [
            each for each in tries if each["drop"] <= 1 + 1e-6 and precisions in ("any", each["precision"])
        ]
        best = max(passing, key=lambda each: each["speedup"])
        theirs = f"{best['speedup']:.2f}x | {lost(peers / best['file'], best['side']):.2f}"
        mine = f"{speedup:.2f}x | {lost(path, chosen.input_size[0]):.2f}"
        ratio = speedup / best["speedup"]
        print(
            f"| {name} | {precisions} | {Path(best['file']).stem} | {theirs} | {mine} | {ratio:.2f} |",
            flush=True,
        )
        yield precisions, ratio
    axes.scatter(
        [each["speedup"] for each in tries], [each["drop"] for each in tries], marker="x", label="peers"
    )
    axes.scatter(
        [entry.speedup for entry in run.front], [entry.val_drop for entry in run.front], label="edgesel"
    )
    axes.axhline(1, color="grey", linestyle=":")
    axes.set(title=name, xscale="log", xlabel="speed-up", ylim=(-1, 4))


def main():
    parser = task_parser(__doc__)
    parser.add_argument("--budget", default="10m", help="edgesel's")
    parser.add_argument("--peer-budget", default="10m", help="for all of a task's peers together")
    arguments, ratios = parser.parse_args(), {"any": [], "fp32": []}
    figure, panels = plt.subplots(
        1, len(arguments.only), figsize=(3.2 * len(arguments.only), 3.2), squeeze=False, layout="constrained"
    )
    print(HEADER, "|---" * (HEADER.count("|") - 1) + "|", sep="\n")
    for task, axes in zip(tasks_in(arguments), panels[0], strict=True):
        for precisions, ratio in compare(*task, arguments, axes):
            ratios[precisions].append(ratio)
    for precisions, found in ratios.items():
        print(f"| geometric mean | {precisions} | | | | | | {np.exp(np.log(found).mean()):.2f} |")
    panels[0, 0].set_ylabel("points lost on val")
    panels[0, 0].legend()
    figure.savefig(RESULTS / "fronts.png", dpi=110)


if __name__ == "__main__":
    main()
