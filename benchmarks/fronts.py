"""Each task's front over several seeds, and a search aimed at a sixth of the original's time.

Every file on a front is timed again, by a bare onnxruntime loop.
"""

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.classifiers import task_parser, tasks_in
from benchmarks.searches import RESULTS, described, exported, milliseconds, print_header, print_row, searched

AIMED = 6


def timed_front(folder, result):
    """Its entries, slowest first, each with its `ms` and `speedup` by a bare loop."""
    entries = result["front"]
    times = milliseconds([exported(folder, entry["id"]) for entry in entries])
    original = times[[entry["id"] for entry in entries].index("original")]
    timed = [each | {"ms": ms, "speedup": original / ms} for each, ms in zip(entries, times, strict=True)]
    return sorted(timed, key=lambda entry: entry["speedup"])


def chosen_in(front, result):
    return next(entry for entry in front if entry["id"] == result["chosen"]["id"])


def print_front(name, seed, front, result):
    chosen, speeds = chosen_in(front, result), np.array([entry["speedup"] for entry in front])
    past_int8 = speeds[speeds >= max(e["speedup"] for e in front if e["network"] == "original")]
    gaps = past_int8[1:] / past_int8[:-1]
    print_row(
        name,
        str(seed),
        f"{described(chosen)}, {chosen['parameters'] / result['original']['parameters']:.0%}",
        f"{chosen['speedup']:.1f}x",
        f"{chosen['val_drop']:.1f}",
        f"{chosen['test_drop']:.1f}",
        str(len(front)),
        f"{speeds[-1] / chosen['speedup']:.1f}x",
        f"{gaps.max(initial=1):.2f}x",
    )


def print_aimed(name, model, data, budget, default_front):
    folder = RESULTS / "searches" / f"{name}-{budget}-aimed"
    wanted = next(entry["ms"] for entry in default_front if entry["id"] == "original") / AIMED
    result = searched(model, data, folder, budget, "--max-latency", f"{wanted:.3g}")
    chosen, limit = chosen_in(timed_front(folder, result), result), result["max_latency"]
    offered = min((entry["val_drop"] for entry in default_front if entry["ms"] <= limit), default=np.inf)
    drops = chosen["val_drop"], chosen["test_drop"], offered
    print_row(name, f"{limit:.3g}", f"{chosen['ms']:.3g}", *(f"{drop:.1f}" for drop in drops))


def main():
    parser = task_parser(__doc__)
    parser.add_argument("--budget", default="10m")
    parser.add_argument("--thrice", nargs="+", default=[], help="tasks to search with three seeds")
    parser.add_argument("--aimed", nargs="+", default=[], help="tasks to search with --max-latency too")
    arguments, first = parser.parse_args(), {}
    tasks, budget = tasks_in(arguments), arguments.budget
    rows, columns = -(-len(tasks) // 3), min(len(tasks), 3)
    size = max(6, 3.3 * columns), 3 * rows
    figure, panels = plt.subplots(rows, columns, figsize=size, squeeze=False, layout="constrained")
    print_header(
        "Task", "Seed", "Chosen", "Speed-up", "Val drop", "Test drop", "Front", "Reach", "Widest gap"
    )
    for (name, model, data), axes in zip(tasks, panels.flat, strict=False):
        for seed in range(3 if name in arguments.thrice else 1):
            folder = RESULTS / "searches" / (f"{name}-{budget}" + (f"-{seed}" if seed else ""))
            result = searched(model, data, folder, budget, "--seed", str(seed))
            first.setdefault(name, front := timed_front(folder, result))
            print_front(name, seed, front, result)
            axes.plot(*zip(*((entry["speedup"], entry["val_drop"]) for entry in front), strict=True), ".-")
        axes.axhline(1, color="grey", linestyle=":")
        axes.set_xscale("log", base=2)
        axes.set_yscale("symlog", linthresh=2)
        axes.set(title=name, xlabel="speed-up", ylabel="points lost on val", yticks=[0, 1, 2, 5, 10, 20])
        axes.xaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_major_formatter("{x:g}")
    figure.savefig(RESULTS / f"fronts-{budget}.png", dpi=90)
    print_header(
        "Task", "Limit, ms", "Bare loop, ms", "Val drop", "Test drop", "The default front's val drop"
    )
    for name, model, data in tasks:
        if name in arguments.aimed:
            print_aimed(name, model, data, budget, first[name])


if __name__ == "__main__":
    main()
