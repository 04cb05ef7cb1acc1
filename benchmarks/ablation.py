"""What each part of the search adds: the same search with one part taken out."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, product
from queue import SimpleQueue

from benchmarks.classifiers import task_parser, tasks_in
from benchmarks.searches import RESULTS, exported, milliseconds, print_header, print_row, searched

# Each variant's title and options. Those that no option gives are in `handicapped`.
VARIANTS = {
    "whole": ("The whole search",),
    "greedy": ("Greedy cuts for the GA",),
    "random": ("Random search for the GA",),
    "no-klds": ("No KLDS", "--rank", "saliency"),
    "no-repair": ("No repair",),
    "no-recovery": ("No recovery",),
    "no-features": ("No features in recovery",),
    "no-resolution": ("No resolution", "--keep-size"),
    "no-depth": ("No depth",),
    "no-ranks": ("No low rank",),
    "no-relu": ("No ReLUs for smooth activations",),
    "no-gates": ("No constant gates",),
    "no-int8": ("No INT8", "--precision", "fp32"),
}


def main():
    parser = task_parser(__doc__)
    parser.add_argument("--budget", default="2m")
    parser.add_argument("--core-each", action="store_true", help="run one search on each core at once")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--seeds", nargs="+", default=["0", "1", "2"])
    arguments, free = parser.parse_args(), SimpleQueue()
    cores = sorted(os.sched_getaffinity(0))
    for share in [[core] for core in cores] if arguments.core_each else [cores]:
        free.put(share)

    def search(task, variant, seed):
        (name, model, data), share = task, free.get()
        folder = RESULTS / "ablation" / f"{name}-{variant}-{arguments.budget}-{seed}"
        program = [sys.executable, "-m", "benchmarks.handicapped", variant, ",".join(map(str, share))]
        try:
            options = "--seed", seed, *VARIANTS[variant][1:]
            result = searched(model, data, folder, arguments.budget, *options, program=program)
        finally:
            free.put(share)
        return folder, result["chosen"]

    tasks, columns = tasks_in(arguments), []
    with ThreadPoolExecutor(free.qsize()) as pool:
        futures = [
            [pool.submit(search, task, *each) for each in product(arguments.variants, arguments.seeds)]
            for task in tasks
        ]
    for runs in ([future.result() for future in each] for each in futures):
        files = [
            exported(runs[0][0], "original"),
            *(exported(folder, chosen["id"]) for folder, chosen in runs),
        ]
        original, *times = milliseconds(files)
        cells = [
            f"{original / ms:.2f}x ({c['test_drop']:.1f})" for ms, (_, c) in zip(times, runs, strict=True)
        ]
        columns.append(map(", ".join, batched(cells, len(arguments.seeds), strict=True)))
    print_header("Search", *(name for name, _, _ in tasks))
    for variant, *cells in zip(arguments.variants, *columns, strict=True):
        print_row(VARIANTS[variant][0], *cells)


if __name__ == "__main__":
    main()
