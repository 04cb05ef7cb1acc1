"""edgesel against the best of today's tools: one point of accuracy, the same wall time, one thread.

Both sides choose on val and are scored once on test. All files are timed together, in one process.
A peer that loses over 1.5 points on test gives way to the next fastest. Such a result of ours is marked,
and its ratio is left out of the mean.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.classifiers import task_parser, tasks_in
from benchmarks.peer_tools import accuracy, peer_tries
from benchmarks.searches import RESULTS, exported, milliseconds, print_header, print_row, searched
from edgesel import export, load
from edgesel.core.quantities import parse_duration
from edgesel.data.reading import open_data
from edgesel.models.sources import load_model
from edgesel.runs.folder import open_run

LIMIT, TEST_LIMIT = 1 + 1e-6, 1.5


def in_fp32(run):
    """The chosen network without INT8: what a board with no fast integers would get."""
    return export(load(run.path), run.path / "fp32.onnx", force=True).path


def compare(name, model, data, arguments, axes):
    folder = RESULTS / "searches" / f"{name}-{arguments.budget}"
    peers = RESULTS / "peers" / f"{name}-{arguments.peer_budget}"
    tries = peer_tries(model, data, peers, parse_duration(arguments.peer_budget, "--peer-budget"))
    searched(model, data, folder, arguments.budget)
    run, test, preprocessing = open_run(folder), open_data(data).test, load_model(model).preprocessing
    ours = {"any": exported(folder, run.chosen.id), "fp32": in_fp32(run)}
    times = milliseconds([*ours.values(), *(peers / each["file"] for each in tries)])
    speedups = times[len(ours)] / times
    for each, speedup in zip(tries, speedups[len(ours) :], strict=True):
        each |= {"speedup": speedup, "drop": tries[0]["val_accuracy"] - each["val_accuracy"]}

    whole = accuracy(peers / tries[0]["file"], test, preprocessing)  # a short search scores only a sample

    def lost(path, side):
        return whole - accuracy(path, test, preprocessing.at((side, side)))

    for (precisions, path), speedup in zip(ours.items(), speedups, strict=False):
        passing = [
            each for each in tries if each["drop"] <= LIMIT and precisions in ("any", each["precision"])
        ]
        fastest_first = sorted(passing, key=lambda each: -each["speedup"])
        best = next(each for each in fastest_first if lost(peers / each["file"], each["side"]) <= TEST_LIMIT)
        drops = lost(peers / best["file"], best["side"]), lost(path, run.chosen.input_size[0])
        theirs = Path(best["file"]).stem, f"{best['speedup']:.2f}x", f"{drops[0]:.2f}"
        ratio, void = speedup / best["speedup"], " (does not count)" * bool(drops[1] > TEST_LIMIT)
        print_row(name, precisions, *theirs, f"{speedup:.2f}x", f"{drops[1]:.2f}", f"{ratio:.2f}{void}")
        yield precisions, (*drops, np.nan if void else np.log(ratio))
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
    arguments, found = parser.parse_args(), {"any": [], "fp32": []}
    tasks = tasks_in(arguments)
    figure, panels = plt.subplots(
        1, len(tasks), figsize=(3.2 * len(tasks), 3.2), squeeze=False, layout="constrained"
    )
    print_header(
        "Task", "Precisions", "Best peer", "Peer", "Its test drop", "edgesel", "Its test drop", "Ratio"
    )
    for task, axes in zip(tasks, panels[0], strict=True):
        for precisions, figures in compare(*task, arguments, axes):
            found[precisions].append(figures)
    for precisions, rows in found.items():
        theirs, ours, log_ratio = np.nanmean(rows, 0)
        print_row("mean", precisions, "", "", f"{theirs:.2f}", "", f"{ours:.2f}", f"{np.exp(log_ratio):.2f}")
    panels[0, 0].set_ylabel("points lost on val")
    panels[0, 0].legend()
    figure.savefig(RESULTS / f"peers-{arguments.budget}.png", dpi=110)


if __name__ == "__main__":
    main()
