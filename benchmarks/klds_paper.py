"""Figures 4-7 and the results of Mendonça, Mostafa, Morgado-Dias and Ravelo-García (2023), on MNIST.

python -m benchmarks.klds_paper SETS, where SETS holds mnist/. FSIM needs `pip install piq`.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import piq
import torch
from scipy import stats

import edgesel
from benchmarks import klds_figures
from benchmarks.paper_results import RESULTS, print_table, remembered, trained
from edgesel.api.opening import ModelOptions
from edgesel.api.preparation import prepare_job
from edgesel.candidates.job import Job
from edgesel.models.flipout import LatentClassifier
from edgesel.models.kernel_vae import KERNEL_LAYER, KERNELS
from edgesel.onnx_io.files import with_batch_of_one
from edgesel.onnx_io.parity import simplified
from edgesel.onnx_io.writing import write_onnx
from edgesel.selection.kernel_orders import klds_order, sfs_order
from edgesel.training.supervised import percent_correct
from edgesel.training.variational import CLASSIFIER, Latents, encode, fit_classifier

SEEDS = 3
CURVE_EPOCHS = 3  # for each of Figure 5's fits
FSIM_IMAGES = 256
COUNTS = range(1, KERNELS + 1)


def open_job(name: str, model: str, mnist: Path, **options: Any) -> tuple[Job, list[Latents]]:
    job = prepare_job(trained(name, model, mnist, **options), mnist, ModelOptions(), seed=0)
    splits = job.data.train, job.data.val, job.data.test
    return job, [encode(job.module, split, job.original.card.preprocessing) for split in splits]


@torch.no_grad()
def predictions(classifier: LatentClassifier, latents: Latents) -> dict[str, torch.Tensor]:
    parts = list(map(classifier, latents.mean.split(64), latents.deviation.split(64), strict=True))
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def fitted_accuracies(
    splits: list[Latents], kernels: list[int], epochs: int, seeds: int, flipout: bool
) -> list[float]:
    """On test, of fresh classifiers that see only `kernels`."""
    (train, val, test), found = (split.only(kernels) for split in splits), []
    for seed in range(seeds):
        torch.manual_seed(seed)
        classifier = LatentClassifier(KERNELS, 10, flipout=flipout)
        fit_classifier(classifier, train, val, replace(CLASSIFIER, epochs=epochs, seed=seed))
        found.append(percent_correct(predictions(classifier, test)["probabilities"].argmax(1), test.labels))
    return found


def interval(values: list[float]) -> tuple[float, float]:
    """The mean, and half of Student's 95% interval."""
    return float(np.mean(values)), float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))


def timed_order(method: Any, *latents: Latents) -> dict[str, Any]:
    began = time.process_time()
    return {"order": method(*latents), "cpu_seconds": time.process_time() - began}


def curve(splits: list[Latents], order: list[int], seeds: int) -> list[list[float]]:
    return [fitted_accuracies(splits, order[:count], CURVE_EPOCHS, seeds, True) for count in COUNTS]


def sizes(job: Job, order: list[int]) -> list[tuple[int, int]]:
    """The parameters and the ONNX file's bytes, for each number of kernels."""
    found = []
    for count in COUNTS:
        keep = job.channels.everything()
        keep[job.channels.outputs[KERNEL_LAYER][order[count:]]] = False
        network = job.space.build(job.channels.plan(keep))
        found.append((network.size, len(with_batch_of_one(simplified(write_onnx(network))))))
    return found


def selected(job: Job, mnist: Path, removed: int, retrain: int) -> list[float]:
    run = edgesel.select(
        job.name,
        mnist,
        method="klds",
        remove=removed / KERNELS,
        retrain=retrain,
        output=RESULTS / "run",
        force=True,
    )
    return [run.original.test_accuracy, run.chosen.test_accuracy]


@torch.no_grad()
def reconstructions(
    job: Job, test: Latents, order: list[int]
) -> tuple[torch.Tensor, list[torch.Tensor], list[float]]:
    """Images, what the decoder makes of them with each number of kernels, and the mean FSIM of that."""
    images = torch.from_numpy(
        job.data.test.inputs(np.arange(FSIM_IMAGES), job.original.card.preprocessing)[0]
    )
    decoded = [job.module.decoder(test[:FSIM_IMAGES].only(order[:count]).mean).sigmoid() for count in COUNTS]
    return images, decoded, [float(piq.fsim(images.clamp(0, 1), each, chromatic=False)) for each in decoded]


def report_uncertainty(classifier: LatentClassifier, test: Latents) -> int:
    """Returns the first misclassified digit."""
    predicted = predictions(classifier, test)
    wrong = predicted["probabilities"].argmax(1) != test.labels
    rows = []
    for name in ("aleatoric", "epistemic"):
        mistaken, right = predicted[name][wrong].numpy(), predicted[name][~wrong].numpy()
        area = stats.mannwhitneyu(mistaken, right).statistic / (len(mistaken) * len(right))
        rows.append([name, f"{right.mean():.3f}", f"{mistaken.mean():.3f}", f"{area:.3f}"])
    print_table("Mean uncertainty on test, in nats", ["kind", "when right", "when wrong", "AUROC"], rows)
    return int(wrong.nonzero()[0])


def report_classifiers(per_kernel: list[Latents], standard: list[Latents]) -> None:
    rows, everything = [], list(range(KERNELS))
    for name, splits, flipout in (
        ("flipout", per_kernel, True),
        ("deterministic", per_kernel, False),
        ("standard-vae", standard, True),
    ):
        found = remembered(
            f"klds-{name}", fitted_accuracies, splits, everything, CLASSIFIER.epochs, SEEDS, flipout
        )
        rows.append([name, *interval(found)])
    print_table("The three classifiers", ["classifier", "test accuracy", "± (95%)"], rows)


def report_orders(klds: dict[str, Any], sfs: dict[str, Any]) -> None:
    rows = [["KLDS", klds["order"], klds["cpu_seconds"]], ["SFS", sfs["order"], sfs["cpu_seconds"]]]
    print_table("Kernels from 0, the most relevant first", ["method", "order", "CPU seconds"], rows)
    shared = [len({*klds["order"][-count:]} & {*sfs["order"][-count:]}) for count in (5, 7)]
    rho = stats.spearmanr(np.argsort(klds["order"]), np.argsort(sfs["order"])).statistic
    print(
        f"\nIn both: {shared[0]} of the last 5, and {shared[1]} of the last 7. Spearman's rho is {rho:.2f}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path)
    parser.add_argument("--figures", type=Path, default=RESULTS, help="the folder for the plots")
    arguments = parser.parse_args()
    mnist, figures = arguments.sets / "mnist", arguments.figures
    figures.mkdir(parents=True, exist_ok=True)
    job, splits = open_job("kernel-vae", "kernel-vae", mnist)
    train, val, test = splits

    cuts = [(removed, retrain) for removed in (5, 7) for retrain in (0, 10)]
    rows = ([*cut, *remembered("klds-select-{}-{}".format(*cut), selected, job, mnist, *cut)] for cut in cuts)
    print_table("select --method klds, on test", ["kernels removed", "--retrain", "original", "pruned"], rows)

    control = f"{Path(__file__).with_name('standard_vae.py')}:for_mnist"
    report_classifiers(splits, open_job("standard-vae", control, mnist, size=28, mean=0, std=1)[1])

    klds = remembered("klds-order", timed_order, klds_order, train)
    sfs = remembered("sfs-order", timed_order, sfs_order, train, val)
    report_orders(klds, sfs)
    order = klds["order"]
    by_klds = list(map(interval, remembered("klds-curve", curve, splits, order, SEEDS)))
    by_sfs = [accuracy for (accuracy,) in remembered("sfs-curve", curve, splits, sfs["order"], 1)]
    parameters, file_bytes = zip(*sizes(job, order), strict=True)
    images, decoded, fsim = reconstructions(job, test, order)
    print_table(
        "Against the number of kernels kept",
        ["kernels", "KLDS", "± (95%)", "SFS", "parameters", "ONNX bytes", "FSIM"],
        zip(
            COUNTS,
            *zip(*by_klds, strict=True),
            by_sfs,
            parameters,
            file_bytes,
            map("{:.3f}".format, fsim),
            strict=True,
        ),
    )
    mistake = report_uncertainty(job.module.classifier, test)

    klds_figures.latents(test, figures / "klds-latents.png")
    klds_figures.accuracy(by_klds, by_sfs, parameters, file_bytes, figures / "klds-accuracy.png")
    klds_figures.uncertainty(job, test, mistake, figures / "klds-uncertainty.png")
    klds_figures.reconstruction(images[0], [each[0] for each in decoded], fsim, figures / "klds-fsim.png")


if __name__ == "__main__":
    main()
