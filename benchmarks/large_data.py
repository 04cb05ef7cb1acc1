"""Peak memory and wall time of one search on 20,000 image files, and on ten times as many."""

import argparse
import io
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.searches import print_header, print_row, searched

COUNTS = (20_000, 200_000)
SIDE = 64


def write_images(arrays, folder, count):
    """Each is the next source image, enlarged, turned a little and saved as a JPEG."""
    random = np.random.default_rng(0)
    for label in np.unique(arrays["y_train"]):
        (folder / str(label)).mkdir(parents=True)
    for number, angle in enumerate(random.uniform(-8, 8, count)):
        image, label = (arrays[key][number % len(arrays[key])] for key in ("x_train", "y_train"))
        Image.fromarray(image).resize((SIDE, SIDE), Image.BILINEAR).rotate(angle).save(
            file := io.BytesIO(), "JPEG", quality=90
        )
        (folder / str(label) / f"{number}.jpg").write_bytes(file.getvalue())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("npz", type=Path, help="its x_train and y_train are what the files are made from")
    parser.add_argument("--budget", default="1m")
    arguments = parser.parse_args()
    arrays = dict(np.load(arguments.npz))
    print_header("Files", "Seconds", "Peak GB")
    for count in COUNTS:
        with tempfile.TemporaryDirectory() as home:
            write_images(arrays, data := Path(home) / "data", count)
            result = searched(arguments.model, data, Path(home) / "run", arguments.budget)
        print_row(f"{count:,}", f"{result['wall']:.0f}", f"{result['peak_gb']:.2f}")


if __name__ == "__main__":
    main()
