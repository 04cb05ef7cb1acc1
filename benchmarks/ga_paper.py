"""Tables 3-6 of Kim, Lee, Choi and Seo (2018), with a test split and the baselines that the paper lacks.

python -m benchmarks.ga_paper SETS, where SETS holds cifar10.npz, neu/ and mnist/.
"""

import argparse
import time
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.activation_variance import first_layer_variance
from benchmarks.paper_results import RESULTS, print_table, remembered, trained
from benchmarks.rotated_mnist import write_rotated_mnist
from edgesel.api.opening import ModelOptions
from edgesel.api.preparation import prepare_job
from edgesel.candidates.job import Job
from edgesel.graph.masking import masking
from edgesel.graph.network import Network
from edgesel.graph.plan import Plan
from edgesel.selection.filter_ga import Fitness, Removal, evolve
from edgesel.selection.fixed_size import Selector, removal_counts
from edgesel.selection.removal_fitness import fitness_on_val, kept_after
from edgesel.training.supervised import accuracy

SHARES = {"15.6%": 25 / 160, "31.3%": 50 / 160}
BASELINES = ("random", "magnitude", "klds", "sfs", "saliency")
ORIGINALS = {
    "cifar10": {"epochs": 30, "batch_size": 64, "augment": "flip"},
    "neu": {"epochs": 100, "patience": 100, "augment": "flip"},
    "rotated-mnist": {"epochs": 40, "batch_size": 64},
}
RETRAINING_EPOCHS = {"cifar10": 2, "neu": 15, "rotated-mnist": 5}  # the paper has 100 and 500
PLAIN_BATCH = 32  # larger batches fall out of the cache, which would flatter the comparison


def on_test(job: Job, network: Network) -> float:
    return accuracy(network, job.data.test, network.card.preprocessing)


def plain_fitness(job: Job) -> Fitness:
    """Mask the model and run it on all of val in PyTorch: channels-last, and no candidate twice."""
    val, network = job.data.val, job.original
    images = torch.from_numpy(val.inputs(np.arange(len(val)), network.card.preprocessing)[0])

    @cache
    @torch.no_grad()
    def score(removal: Removal) -> float:
        mask = masking(job.channels, kept_after(removal, job.channels))
        logits = torch.cat([network.run([batch], mask)[0] for batch in images.split(PLAIN_BATCH)])
        return 100 * float((logits.argmax(1).numpy() == val.labels).mean())

    return lambda removals: [score(removal) for removal in removals]


def evolved(job: Job, counts: list[int], plain: bool = False, exact: bool = True) -> dict[str, Any]:
    began, generations = time.process_time(), []
    fitness = plain_fitness(job) if plain else fitness_on_val(job, 0)

    def watched(removals: list[Removal]) -> Any:
        generations.append(removals)
        return fitness(removals)

    evolution = evolve([len(group) for group in job.channels.groups], counts, watched, exact=exact)
    seconds = time.process_time() - began
    first_best = generations[0][int(np.argmax(fitness(generations[0])))]
    first_plan, plan = (
        job.channels.plan(kept_after(r, job.channels)) for r in (first_best, evolution.winner)
    )
    return {
        "plan": plan.model_dump(),
        "removed": sum(map(len, evolution.winner)),
        "cpu_seconds": seconds,
        "distinct": len({removal for removals in generations for removal in removals}),
        "first_mean_val": evolution.mean[0],
        "first_best_val": evolution.best[0],
        "val": evolution.best[-1],
        "first_best_test": on_test(job, job.space.build(first_plan)),
        "test": on_test(job, job.space.build(plan)),
    }


def outcome(selector: Selector, method: str, counts: list[int], ga_plan: Plan, epochs: int) -> dict[str, Any]:
    job, repair = selector.job, method == "saliency"
    plan = ga_plan if method == "ga" else selector.plan(method, counts)
    cut, retrained = (selector.network(plan, repair=repair, retrain=n) for n in (0, epochs))
    return {
        "parameters": cut.size,
        "cut": on_test(job, cut),
        "retrained": on_test(job, retrained),
        "variance": [
            first_layer_variance(network, job.data.test) for network in (job.original, cut, retrained)
        ],
    }


def report(name: str, job: Job) -> None:
    selector, original, searches, outcomes = Selector(job, 0), on_test(job, job.original), {}, {}
    for label, share in SHARES.items():
        counts = removal_counts(job, share, "conv*")
        searches[label] = remembered(f"{name}-{label}-search", evolved, job, counts)
        for method in ("ga", *BASELINES):
            arguments = selector, method, counts, Plan(**searches[label]["plan"]), RETRAINING_EPOCHS[name]
            outcomes[label, method] = remembered(f"{name}-{label}-{method}", outcome, *arguments)
    columns = [
        "first_mean_val",
        "first_best_val",
        "val",
        "first_best_test",
        "test",
        "distinct",
        "cpu_seconds",
    ]
    print_table(
        f"{name}: the search (Tables 3 and 4), from {job.original.size} parameters and {original:.2f}%",
        ["removed", *columns],
        ([label, *(search[column] for column in columns)] for label, search in searches.items()),
    )
    print_table(
        f"{name}: test accuracy by method, saliency with repair",
        ["removed", "method", "parameters", "cut", "retrained", "% of the original"],
        (
            [*key, row["parameters"], row["cut"], row["retrained"], 100 * row["retrained"] / original]
            for key, row in outcomes.items()
        ),
    )
    print_table(
        f"{name}: variance of conv1's maps, with 15.6% removed by the GA (Tables 5 and 6)",
        ["class", "original", "cut, change in %", "retrained, change in %"],
        (
            [label, f"{before:.4f}", 100 * (cut / before - 1), 100 * (after / before - 1)]
            for label, before, cut, after in zip(
                job.data.class_names, *outcomes["15.6%", "ga"]["variance"], strict=True
            )
        ),
    )


def compare_searches(job: Job) -> None:
    counts = removal_counts(job, SHARES["31.3%"], "conv*")
    searches = {
        "edgesel": remembered("cifar10-31.3%-search", evolved, job, counts),
        "plain loop": remembered("cifar10-31.3%-plain-search", evolved, job, counts, True),
        "edgesel, zeros and duplicates left in": remembered(
            "cifar10-31.3%-loose-search", evolved, job, counts, False, False
        ),
    }
    columns = ["removed", "distinct", "cpu_seconds", "val", "test"]
    rows = ([label, *(search[column] for column in columns)] for label, search in searches.items())
    print_table("cifar10: 1,000 candidates on 5,000 images, at 31.3%", ["search", *columns], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path)
    sets = parser.parse_args().sets
    data = {
        "cifar10": sets / "cifar10.npz",
        "neu": sets / "neu",
        "rotated-mnist": RESULTS / "rotated-mnist.npz",
    }
    if not data["rotated-mnist"].exists():
        write_rotated_mnist(sets / "mnist", data["rotated-mnist"])
    jobs = {}
    for name, options in ORIGINALS.items():
        model = trained(name, "paper-cnn", data[name], **options)
        jobs[name] = prepare_job(model, data[name], ModelOptions(), seed=0)
        report(name, jobs[name])
    compare_searches(jobs["cifar10"])


if __name__ == "__main__":
    main()
