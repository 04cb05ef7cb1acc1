"""Search each task with default options, then check the exported file without edgesel's help."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.five_tasks import task_parser, tasks_in

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

EDGESEL = [sys.executable, "-m", "edgesel"]
HEADER = (
    "| Task | Seconds | Peak GB | Chosen | Parameters | Speed-up | INT8 alone | Val drop | Test drop "
    "| Checked speed-up | Checked test |"
)


def searched(model, data, folder, budget):
    """The search's JSON, with its wall time and peak memory. Kept, so that the table can be printed again."""
    kept = folder.with_suffix(".json")
    if not kept.exists():
        options = ["--threads", "1", "--budget", budget, "--json", "-o", folder, "--force"]
        began = time.monotonic()
        with subprocess.Popen(
            [*EDGESEL, "search", model, "--data", data, *options], stdout=subprocess.PIPE
        ) as search:
            result, usage = json.loads(search.stdout.read()), os.wait4(search.pid, 0)[2]
        kept.write_text(
            json.dumps(result | {"wall": time.monotonic() - began, "peak_gb": usage.ru_maxrss * 1024 / 1e9})
        )
    return json.loads(kept.read_text())


def exported(folder, pick):
    path = folder / f"{pick}.onnx"
    subprocess.run(
        [*EDGESEL, "export", folder, "--pick", pick, "-o", path, "--force"], check=True, capture_output=True
    )
    return path


def session_of(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def milliseconds(sessions, rounds=15, runs=12):
    """Medians from a bare loop, interleaved."""
    feeds = [
        {given.name: np.random.default_rng(0).random(given.shape, np.float32) for given in each.get_inputs()}
        for each in sessions
    ]
    times = [[] for _ in sessions]
    for _ in range(rounds):
        for session, feed, seen in zip(sessions, feeds, times, strict=True):
            for run in range(runs):
                began = time.perf_counter()
                session.run(None, feed)
                seen += [time.perf_counter() - began] * (run > 1)
    return [1000 * np.median(seen) for seen in times]


def accuracy_on_test(session, data):
    card = json.loads(session.get_modelmeta().custom_metadata_map["edgesel"])
    how, right = card["preprocessing"], []
    if data.suffix == ".npz":
        arrays = np.load(data)
        examples = zip(map(Image.fromarray, arrays["x_test"]), arrays["y_test"], strict=True)
    else:
        examples = (
            (Image.open(path), card["class_names"].index(path.parent.name))
            for path in (data / "test").glob("*/*")
        )
    for image, label in examples:
        resized = image.convert("RGB").resize(
            how["size"][::-1], Image.Resampling[how["interpolation"].upper()]
        )
        batch = ((np.asarray(resized) / 255 - how["mean"]) / how["std"]).transpose(2, 0, 1)[None]
        right.append(session.run(None, {"input": batch.astype(np.float32)})[0].argmax() == label)
    return 100 * np.mean(right)


def main():
    parser = task_parser(__doc__)
    parser.add_argument("--budget", default="10m")
    parser.add_argument("--results", type=Path, default=Path(__file__).parent / "results" / "searches")
    arguments = parser.parse_args()
    print(HEADER, "|---" * (HEADER.count("|") - 1) + "|", sep="\n")
    for name, model, data in tasks_in(arguments):
        folder = arguments.results / f"{name}-{arguments.budget}"
        result = searched(model, data, folder, arguments.budget)
        chosen, int8 = (
            result["chosen"],
            next(entry for entry in result["front"] if entry["id"] == "original-int8"),
        )
        sessions = [session_of(exported(folder, pick)) for pick in ("original", chosen["id"])]
        before, after = milliseconds(sessions)
        cells = (
            name,
            f"{result['wall']:.0f}",
            f"{result['peak_gb']:.1f}",
            f"{chosen['input_size'][0]} px, {chosen['precision']}",
            f"{chosen['parameters'] / result['original']['parameters']:.1%}",
            f"{chosen['speedup']:.2f}x",
            f"{int8['speedup']:.2f}x" if int8["val_drop"] <= 1 else f"loses {int8['val_drop']:.0f} points",
            f"{chosen['val_drop']:.2f}",
            f"{chosen['test_drop']:.2f}",
            f"{before / after:.2f}x",
            f"{accuracy_on_test(sessions[1], data):.2f} (reported {chosen['test_accuracy']:.2f})",
        )
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
