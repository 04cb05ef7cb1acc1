"""Search each task with default options, then check the exported file without edgesel's help."""

import json

import numpy as np
from PIL import Image

from benchmarks.classifiers import task_parser, tasks_in
from benchmarks.searches import (
    RESULTS,
    described,
    exported,
    milliseconds,
    print_header,
    print_row,
    searched,
    session_of,
)


def accuracy_on_test(path, data):
    session = session_of(path)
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
    arguments = parser.parse_args()
    print_header(
        "Task",
        "Seconds",
        "Peak GB",
        "Chosen",
        "Parameters",
        "Speed-up (checked)",
        "Val drop",
        "Test (checked)",
    )
    for name, model, data in tasks_in(arguments):
        folder = RESULTS / "searches" / f"{name}-{arguments.budget}"
        result = searched(model, data, folder, arguments.budget)
        chosen = result["chosen"]
        files = [exported(folder, pick) for pick in ("original", chosen["id"])]
        before, after = milliseconds(files)
        print_row(
            name,
            f"{result['wall']:.0f}",
            f"{result['peak_gb']:.1f}",
            described(chosen),
            f"{chosen['parameters'] / result['original']['parameters']:.1%}",
            f"{chosen['speedup']:.2f}x ({before / after:.2f}x)",
            f"{chosen['val_drop']:.2f}",
            f"{chosen['test_accuracy']:.2f} ({accuracy_on_test(files[1], data):.2f})",
        )


if __name__ == "__main__":
    main()
