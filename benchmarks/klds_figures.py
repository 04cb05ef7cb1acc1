"""Our versions of the KLDS paper's Figures 4-7."""

from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image

from edgesel.candidates.job import Job
from edgesel.training.variational import Latents


def save(figure: Figure, path: Path) -> None:
    figure.savefig(buffer := BytesIO(), dpi=90)
    Image.open(buffer).convert("RGB").quantize(64, Image.Quantize.FASTOCTREE).save(path, optimize=True)


def latents(test: Latents, path: Path) -> None:
    figure, samples = Figure((11, 8), layout="constrained"), test.sample(torch.Generator().manual_seed(0))
    for digit, axes in enumerate(figure.subplots(5, 2, sharex=True, sharey=True).flat):
        values, kernels = samples[test.labels == digit].numpy(), range(samples.shape[1])
        axes.violinplot(values, kernels, widths=0.9, showextrema=False)
        axes.boxplot(
            values, positions=kernels, widths=0.25, showfliers=False, showcaps=False, manage_ticks=False
        )
        axes.set(ylabel=f"digit {digit}", ylim=(-4, 4), xticks=kernels)
    figure.supxlabel("kernel")
    save(figure, path)


def accuracy(
    klds: list[tuple[float, float]],
    sfs: list[float],
    parameters: Sequence[int],
    file_bytes: Sequence[int],
    path: Path,
) -> None:
    figure, counts = Figure((10, 3.4), layout="constrained"), range(1, len(sfs) + 1)
    left, right = figure.subplots(1, 2)
    means, margins = zip(*klds, strict=True)
    left.errorbar(counts, means, margins, marker=".", capsize=3, label="KLDS, with 95% intervals")
    left.plot(counts, sfs, marker=".", label="SFS")
    right.plot(counts, np.divide(file_bytes, 1000), marker=".", label="ONNX file, kB")
    right.plot(counts, np.divide(parameters, 1000), marker=".", label="parameters, thousands")
    left.set(ylabel="test accuracy, %")
    for axes in (left, right):
        axes.set(xlabel="kernels kept", xticks=counts)
        axes.grid(alpha=0.3)
        axes.legend()
    save(figure, path)


@torch.no_grad()
def uncertainty(job: Job, test: Latents, index: int, path: Path) -> None:
    figure, example = Figure((7, 2.6), layout="constrained"), test[index : index + 1]
    left, right = figure.subplots(1, 2, width_ratios=(1, 3))
    left.imshow(job.data.test.picture(index))
    left.set(title=f"label {int(example.labels)}", xticks=[], yticks=[])
    draws = job.module.classifier.draws(example.mean, example.deviation)[0].numpy()
    right.bar(range(10), draws.mean(0), alpha=0.4)
    right.plot(draws.T, "k.", alpha=0.5)
    right.set(xlabel="digit", ylabel="probability, by draw", xticks=range(10), ylim=(0, 1))
    save(figure, path)


def reconstruction(image: torch.Tensor, decoded: list[torch.Tensor], fsim: list[float], path: Path) -> None:
    figure, counts = Figure((9, 3.4), layout="constrained"), range(1, len(fsim) + 1)
    top, bottom = figure.subplots(2, height_ratios=(4, 1), sharex=True)
    top.plot(counts, fsim, marker=".")
    top.set(ylabel="mean FSIM")
    top.grid(alpha=0.3)
    strip = torch.cat([*decoded, image], 2)[0]
    bottom.imshow(strip, cmap="gray", extent=(0.5, len(fsim) + 1.5, 0, 1), aspect="auto")
    bottom.set(xlabel="kernels kept, in KLDS order", yticks=[])
    bottom.set_xticks([*counts, len(fsim) + 1], [*map(str, counts), "input"])
    save(figure, path)
