"""Wall time of each command, from a shell and from Python, on a small and a large model.

Python's times are in one process that has already imported edgesel. `search` takes its budget.
"""

import argparse
import contextlib
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import edgesel
from benchmarks.searches import EDGESEL, milliseconds, print_header, print_row

MODELS = ("timm:mobilenetv3_small_100", "timm:resnet50")
IMAGES_PER_CLASS = 8


def jobs(model):
    """Each command's arguments, and the same call in Python."""
    select = {"method": "magnitude", "remove": "25%", "output": "run", "force": True}
    return {
        f"inspect {model}": lambda: edgesel.inspect(model),
        f"select {model} --method magnitude --remove 25% -o run --force": lambda: edgesel.select(
            model, **select
        ),
        "export run --onnx --force": lambda: edgesel.export("run", force=True),
        "report run --force": lambda: edgesel.write_report("run", force=True),
        "bench model.onnx --threads 1 --seconds 0.1": lambda: edgesel.bench(
            "model.onnx", threads=1, seconds=0.1
        ),
        "bundle model.onnx --force": lambda: edgesel.bundle("model.onnx", force=True),
        f"train {model} --data few --epochs 1 -o tuned --force": lambda: edgesel.train(
            model, "few", epochs=1, output="tuned", force=True
        ),
    }


def seconds(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return f"{time.perf_counter() - began:.2f}"


def in_a_shell(line):
    subprocess.run([*EDGESEL, *line.split()], check=True, capture_output=True)


def against_a_bare_loop(turns=5):
    """`bench`'s median over the loop's. They take turns, and the quietest of each counts."""
    pairs = [
        (
            edgesel.bench("model.onnx", threads=1, seconds=0.5).models[0].median_ms,
            milliseconds(["model.onnx"], rounds=1, runs=40)[0],
        )
        for _ in range(turns)
    ]
    ours, bare = map(min, zip(*pairs, strict=True))
    return f"{ours / bare - 1:+.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="class folders; a few images of each are trained on")
    photos, rows = (
        parser.parse_args().photos.resolve(),
        {"--help": [seconds(in_a_shell, "--help"), "", "", ""]},
    )
    for name in edgesel.__all__:
        getattr(edgesel, name)
    with tempfile.TemporaryDirectory() as home, contextlib.chdir(home):
        for folder in photos.iterdir():
            (copies := Path("few") / folder.name).mkdir(parents=True)
            for image in sorted(folder.iterdir())[:IMAGES_PER_CLASS]:
                shutil.copy(image, copies)
        for model in MODELS:
            for line, call in jobs(model).items():
                rows.setdefault(line.split()[0], []).extend([seconds(in_a_shell, line), seconds(call)])
            rows.setdefault("bench against a bare loop", []).extend(["", against_a_bare_loop()])
    print_header("Command", *(f"{model}, {way}" for model in MODELS for way in ("shell", "Python")))
    for title, cells in rows.items():
        print_row(title, *cells)


if __name__ == "__main__":
    main()
