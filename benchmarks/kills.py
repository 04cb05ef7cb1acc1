"""Kill a search at random moments, resume it each time, and check that it then exports a valid model."""

import argparse
import json
import random
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.searches import EDGESEL, exported, session_of


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=20, help="the budget of each search that is killed")
    parser.add_argument("--seed", type=int, default=0)
    arguments, rest = parser.parse_known_args()  # MODEL, --data and other options of `search`
    moments = random.Random(arguments.seed)
    for _ in range(arguments.kills):
        with tempfile.TemporaryDirectory() as home:
            folder, moment = Path(home, "run"), moments.uniform(0.15, 0.9) * arguments.seconds
            command = [*EDGESEL, "search", *rest, "--json", "-o", folder]
            with subprocess.Popen(
                [*command, "--budget", str(arguments.seconds)],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            ) as search:
                time.sleep(moment)
                search.kill()
            logged = len(list(folder.glob("candidates/*.onnx")))
            resumed = subprocess.run(
                [*command, "--resume", "--budget", str(arguments.seconds / 2)],
                check=True,
                capture_output=True,
            )
            chosen = json.loads(resumed.stdout)["chosen"]
            session_of(exported(folder, chosen["id"]))
            stopped = "killed" if search.returncode < 0 else "already finished"
            outcome = f"resumed to {chosen['id']}, val drop {chosen['val_drop']:.2f}"
            print(f"{stopped} at {moment:.1f} s with {logged} models; {outcome}", flush=True)


if __name__ == "__main__":
    main()
