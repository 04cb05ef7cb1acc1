"""Five tasks built from public data: `python -m benchmarks.public_tasks`. This file is then TASKS.

It downloads Imagenette (fast.ai; non-commercial research) and TensorFlow's flower photos (CC BY 2.0),
draws splits of the published sizes, and fine-tunes two of timm's models on the flowers.
"""

import argparse
import shutil
import tarfile
import tempfile
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import timm
from PIL import Image, ImageOps

import edgesel
from edgesel.api.opening import ModelOptions, open_model

SETS = Path(__file__).parent / "results" / "sets"
SIDE = 224
ARCHIVES = {
    "imagenette": "https://s3.amazonaws.com/fast-ai-imageclas/imagenette2-320.tgz",
    "flowers": "https://storage.googleapis.com/download.tensorflow.org/example_images/flower_photos.tgz",
}
SPLITS = {
    "imagenette": {"train": 2000, "val": 1000, "test": 1500},
    "flowers": {"train": 1835, "val": 916, "test": 916},
}
IMAGENETTE = [0, 217, 482, 491, 497, 566, 569, 571, 574, 701]  # ImageNet's classes, in the folders' order
FINE_TUNED = {"flowers_resnet18": "resnet18.a1_in1k", "flowers_efficientnet": "efficientnet_b0.ra_in1k"}


def on_whole_images(model):
    settings = {"input_size": (3, SIDE, SIDE), "crop_pct": 1.0, "interpolation": "bilinear"}
    model.pretrained_cfg = settings | {key: model.pretrained_cfg[key] for key in ("mean", "std")}
    return model.eval()


def with_ten_classes(name):
    model = timm.create_model(name, pretrained=True)
    rows = {key: value[IMAGENETTE] for key, value in model.get_classifier().state_dict().items()}
    model.reset_classifier(len(IMAGENETTE))
    model.get_classifier().load_state_dict(rows)
    return on_whole_images(model)


def fine_tuned(task):
    return on_whole_images(open_model(SETS / f"{task}.safetensors", ModelOptions()).module)


def imagenette_resnet18():
    return with_ten_classes("resnet18.a1_in1k")


def imagenette_mobilenetv2():
    return with_ten_classes("mobilenetv2_100.ra_in1k")


def imagenette_mobilenetv3():
    return with_ten_classes("mobilenetv3_small_100.lamb_in1k")


def flowers_resnet18():
    return fine_tuned("flowers_resnet18")


def flowers_efficientnet():
    return fine_tuned("flowers_efficientnet")


def unpack(address, name):
    with tempfile.TemporaryDirectory(dir=SETS) as scratch:
        with urlopen(address) as stream, tarfile.open(fileobj=stream, mode="r|gz") as archive:
            archive.extractall(scratch, filter="data")
        photos = sorted(path for path in Path(scratch).rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
        splits = [split for split, count in SPLITS[name].items() for _ in range(count)]
        for at, split in zip(np.random.default_rng(0).permutation(len(photos)), splits, strict=False):
            (folder := Path(scratch, "splits", split, photos[at].parent.name)).mkdir(
                parents=True, exist_ok=True
            )
            square = ImageOps.fit(Image.open(photos[at]).convert("RGB"), (SIDE, SIDE))
            square.save(folder / f"{photos[at].stem}.png")
        shutil.move(Path(scratch, "splits"), SETS / name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, address in ARCHIVES.items():
        parser.add_argument(f"--{name}", default=address, help="the archive's address; file:// will do")
    SETS.mkdir(parents=True, exist_ok=True)
    for name, address in vars(parser.parse_args()).items():
        if not (SETS / name).exists():
            unpack(address, name)
    for task, name in FINE_TUNED.items():
        if not (output := SETS / f"{task}.safetensors").exists():
            edgesel.train(f"timm:{name}", SETS / "flowers", augment="flip", output=output)
    print(f"TASKS is {__file__}, and SETS is {SETS}.")


if __name__ == "__main__":
    main()
