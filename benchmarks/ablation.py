"""What each part of the search adds: the same search with one part taken out."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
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
    "no-resolution": ("No resolution", "--keep-size"),
    "no-depth": ("No depth",),
    "no-int8": ("No INT8", "--precision", "fp32"),
}


def main():
    parser = task_parser(__doc__)
    parser.add_argument("--budget", default="2m")
    parser.add_argument("--core-each", action="store_true", help="run one search on each core at once")
    arguments, free = parser.parse_args(), SimpleQueue()
    cores = sorted(os.sched_getaffinity(0))
    for share in [[core] for core in cores] if arguments.core_each else [cores]:
        free.put(share)

    def search(task, variant):
        (name, model, data), share = task, free.get()
        folder = RESULTS / "ablation" / f"{name}-{variant}-{arguments.budget}"
        program = [sys.executable, "-m", "benchmarks.handicapped", variant, ",".join(map(str, share))]
        try:
            result = searched(model, data, folder, arguments.budget, *VARIANTS[variant][1:], program=program)
        finally:
            free.put(share)
        return folder, result["chosen"]

    tasks, columns = tasks_in(arguments), []
    with ThreadPoolExecutor(free.qsize()) as pool:
        futures = [[pool.submit(search, task, variant) for variant in VARIANTS] for task in tasks]
    for runs in ([future.result() for future in each] for each in futures):
        files = [
            exported(runs[0][0], "original"),
            *(exported(folder, chosen["id"]) for folder, chosen in runs),
        ]
        original, *times = milliseconds(files)
        columns.append(
            [
                f"{original / ms:.2f}x ({chosen['test_drop']:.2f})"
                for ms, (_, chosen) in zip(times, runs, strict=True)
            ]
        )
    print_header("Search", *(name for name, _, _ in tasks))
    for (title, *_), *cells in zip(VARIANTS.values(), *columns, strict=True):
        print_row(title, *cells)


if __name__ == "__main__":
    main()
