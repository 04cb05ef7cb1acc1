"""Running searches from the command line, and timing their exports with a bare onnxruntime loop."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

RESULTS = Path(__file__).parent / "results"
EDGESEL = [sys.executable, "-m", "edgesel"]


def searched(model, data, folder, budget, *more, program=EDGESEL):
    """The search's JSON, with its wall time and peak memory. Kept, so that a table can be printed again."""
    kept = folder.with_name(f"{folder.name}.json")
    if not kept.exists():
        options = ["--threads", "1", "--budget", budget, "--json", "-o", folder, "--force", *more]
        command, began = [*program, "search", model, "--data", data, *options], time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as search:
            result, usage = json.loads(search.stdout.read()), os.wait4(search.pid, 0)[2]
        cost = {"wall": time.monotonic() - began, "peak_gb": usage.ru_maxrss * 1024 / 1e9}
        kept.write_text(json.dumps(result | cost))
    return json.loads(kept.read_text())


def exported(folder, pick):
    path = folder / f"{pick}.onnx"
    command = [*EDGESEL, "export", folder, "--pick", pick, "-o", path, "--force"]
    subprocess.run(command, check=True, capture_output=True)
    return path


def described(entry):
    window = f"{entry['window'][0]} of " if entry["window"] else ""
    return f"{window}{entry['input_size'][0]} px, {entry['precision']}"


def session_of(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def milliseconds(paths, rounds=15, runs=12):
    """Medians, from interleaved rounds."""
    sessions = [session_of(path) for path in paths]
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
    return 1000 * np.array([np.median(seen) for seen in times])


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_header(*titles):
    print_row(*titles)
    print("|---" * len(titles) + "|")
