"""A model searched as ONNX against its PyTorch form. The two run at once, on a core each.

The ONNX file comes from the model's own tool: Ultralytics for a checkpoint, else `torch.onnx.export`.
"""

import argparse
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from benchmarks.searches import RESULTS, exported, milliseconds, print_row, searched
from edgesel.models.sources import load_model


def as_onnx(model, folder):
    """The file, and the options that tell what it does not."""
    if model.endswith(".pt"):
        os.environ["YOLO_OFFLINE"] = "1"
        from ultralytics import YOLO

        return YOLO(shutil.copy(model, folder)).export(format="onnx"), []
    source, path = load_model(model), folder / "model.onnx"
    how = source.preprocessing
    torch.onnx.export(source.module, (torch.zeros(1, how.channels, *how.size),), path, verbose=False)
    return path, ["--mean", ",".join(map(str, how.mean)), "--std", ",".join(map(str, how.std))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--budget", default="10m")
    arguments = parser.parse_args()
    name = Path(arguments.model.rpartition(":")[2]).stem
    (folder := RESULTS / "forms" / f"{name}-{arguments.budget}").mkdir(parents=True, exist_ok=True)
    forms = {"pytorch": (arguments.model, []), "onnx": as_onnx(arguments.model, folder)}

    def search(form, core):
        (model, options), program = (
            forms[form],
            [sys.executable, "-m", "benchmarks.handicapped", "whole", str(core)],
        )
        return searched(model, arguments.data, folder / form, arguments.budget, *options, program=program)[
            "chosen"
        ]

    with ThreadPoolExecutor() as pool:
        chosen = list(pool.map(search, forms, sorted(os.sched_getaffinity(0))))
    files = [exported(folder / form, entry["id"]) for form, entry in zip(forms, chosen, strict=True)]
    original, *times = milliseconds([exported(folder / "pytorch", "original"), *files])
    cells = [
        f"{original / ms:.1f}x ({entry['test_drop']:.1f})" for ms, entry in zip(times, chosen, strict=True)
    ]
    print_row(name, *cells, f"{times[0] / times[1]:.0%}")


if __name__ == "__main__":
    main()
