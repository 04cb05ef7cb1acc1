"""The classifiers that the benchmarks share, and where their data is."""

import argparse
from pathlib import Path

DATA = {
    "neu_mobilenetv2": "neu",
    "imagenette_resnet18": "imagenette",
    "imagenette_mobilenetv2": "imagenette",
    "imagenette_mobilenetv3": "imagenette",
    "flowers_resnet18": "flowers",
    "flowers_efficientnet": "flowers",
    "cifar10_resnet56": "cifar10.npz",
}


def task_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("tasks", type=Path, help="a Python file with one factory per task")
    parser.add_argument("sets", type=Path, help="the folder that holds the data sets")
    parser.add_argument("--only", nargs="+", choices=DATA, help="by default, all whose data SETS holds")
    return parser


def tasks_in(arguments):
    """(name, MODEL, DATA) for each task asked for."""
    names = arguments.only or [name for name, data in DATA.items() if (arguments.sets / data).exists()]
    return [(name, f"{arguments.tasks}:{name}", arguments.sets / DATA[name]) for name in names]
