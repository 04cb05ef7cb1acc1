"""Wall time of each command, from a shell and from Python, on a small and a large model.

Python's times are in one process that has already imported edgesel. `search` takes its budget.
Each kind of MODEL comes small and large: see SIZES. The ONNX file is the timm model's export.
"""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import edgesel
from benchmarks.searches import EDGESEL, milliseconds, print_header, print_row

SIZES = {  # a timm model, a Hugging Face model, and an untrained Ultralytics checkpoint
    "small": ("timm:mobilenetv3_small_100", "resnet-18", "yolo11n.pt"),
    "large": ("timm:resnet50", "hf:microsoft/resnet-50", "yolo11m.pt"),
}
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


def new_inputs(hugging_face, yolo):
    """By the row's title: the arguments, and the same call in Python."""
    rows = {
        "export --input bgr": (
            "export run --input bgr -o pixels.onnx --force",
            lambda: edgesel.export("run", "pixels.onnx", input="bgr", force=True),
        ),
        "bench --frame 1280x720": (
            "bench pixels.onnx --frame 1280x720 --threads 1 --seconds 0.1",
            lambda: edgesel.bench("pixels.onnx", frame=(1280, 720), threads=1, seconds=0.1),
        ),
    }
    for kind, model in {"ONNX file": "model.onnx", "Hugging Face": hugging_face, "YOLO": yolo}.items():
        for line, call in list(jobs(model).items())[:2]:
            rows[f"{line.split()[0]}, {kind}"] = line, call
    return rows


def write_models():
    os.environ["YOLO_OFFLINE"] = "1"
    import transformers
    from ultralytics import YOLO

    widths = [64, 128, 256, 512]
    config = transformers.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=widths, num_labels=10)
    transformers.ResNetForImageClassification(config).save_pretrained("resnet-18")
    transformers.ConvNextImageProcessor(size={"shortest_edge": 224}).save_pretrained("resnet-18")
    for *_, checkpoint in SIZES.values():
        YOLO(checkpoint.replace(".pt", ".yaml")).save(checkpoint)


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
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    options = parser.parse_args()
    photos, blanks = options.photos.resolve(), [""] * (2 * len(options.sizes) - 1)
    rows = {"--help": [seconds(in_a_shell, "--help"), *blanks]}
    for name in edgesel.__all__:
        getattr(edgesel, name)
    with tempfile.TemporaryDirectory() as home, contextlib.chdir(home):
        for folder in photos.iterdir():
            (copies := Path("few") / folder.name).mkdir(parents=True)
            for image in sorted(folder.iterdir())[:IMAGES_PER_CLASS]:
                shutil.copy(image, copies)
        with contextlib.redirect_stdout(sys.stderr):
            write_models()
        for model, *others in map(SIZES.get, options.sizes):
            for line, call in jobs(model).items():
                rows.setdefault(line.split()[0], []).extend([seconds(in_a_shell, line), seconds(call)])
            rows.setdefault("bench against a bare loop", []).extend(["", against_a_bare_loop()])
            for title, (line, call) in new_inputs(*others).items():
                rows.setdefault(title, []).extend([seconds(in_a_shell, line), seconds(call)])
    print_header("Command", *(f"{size}, {way}" for size in options.sizes for way in ("shell", "Python")))
    for title, cells in rows.items():
        print_row(title, *cells)


if __name__ == "__main__":
    main()
