"""Options that several commands share. The API checks the values, so Python callers get the same errors."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Any], Any]


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def data(*, required: bool) -> Decorator:
    forms = "Class folders, .npz, IDX, CIFAR, a CSV, images/ with masks/, data.yaml, COCO, VOC or images."
    return click.option("--data", required=required, metavar="DATA", help=forms)


def output(what: str) -> Decorator:
    return together(
        click.option("-o", "--output", metavar="PATH", help=what),
        click.option("--force", is_flag=True, help="Replace the output if it exists."),
    )


model = together(
    click.option("--weights", metavar="FILE", help="A checkpoint or safetensors file for MODEL."),
    click.option("--size", metavar="N|HxW", help="Input size.  [default: the model's own]"),
    click.option("--mean", metavar="R,G,B", help="Mean on a 0-1 scale.  [default: the model's own]"),
    click.option("--std", metavar="R,G,B", help="Deviation on a 0-1 scale.  [default: the model's own]"),
    click.option("--bgr", is_flag=True, help="MODEL was trained on BGR images. --mean and --std are B,G,R."),
)
target = together(
    click.option("--target", default="cpu", help="cpu, cuda, ssh://[user@]host[:port] or a latency profile."),
    click.option("--threads", type=int, help="onnxruntime's threads.  [default: the target's cores]"),
)
seed = click.option("--seed", default=0, help="Seed for splits, sampling and training.")
device = click.option("--device", default="auto", metavar="auto|cpu|cuda", help="Where PyTorch computes.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document on stdout.")
metric = click.option(
    "--metric", metavar="FILE.py:FUNCTION", help="Your own metric(outputs, targets), in percent."
)
