"""What a run records about how it was started."""

import hashlib
import os
import platform
from importlib.metadata import version
from typing import Any, Literal

import numpy as np

from edgesel.core.preprocessing import ModelCard
from edgesel.data.dataset import Data
from edgesel.evolution.job import Job, Subject
from edgesel.runs.records import Manifest

LIBRARIES = ("edgesel", "torch", "onnx", "onnxruntime", "onnxsim", "pymoo", "numpy")


def describe(
    command: Literal["search", "select"], subject: Subject, data: Any, options: dict[str, Any], *identity: Any
) -> Manifest:
    """`identity` is what, besides the weights and the data, must be the same for a run to be resumed."""
    digest = hashlib.sha256(repr((subject.original.card, identity)).encode())
    for weight in subject.original.weights.values():
        digest.update(weight.detach().cpu().numpy().tobytes())
    if isinstance(subject, Job):
        digest.update(_outline(subject.data, subject.original.card))
    return Manifest(
        command=command,
        model=subject.name,
        data=None
        if data is None
        else os.fspath(data)
        if isinstance(data, str | os.PathLike)
        else type(data).__name__,
        options={
            key: value if isinstance(value, int | float | bool | None) else str(value)
            for key, value in options.items()
        },
        fingerprint=digest.hexdigest(),
        versions={"python": platform.python_version(), **{name: version(name) for name in LIBRARIES}},
        metric=subject.task.measure.name if isinstance(subject, Job) else None,
        class_names=subject.original.card.class_names,
        notes=subject.notes,
    )


def _outline(data: Data, card: ModelCard) -> bytes:
    labels = b"" if data.val.labels is None else data.val.labels.tobytes()
    ends = data.val.inputs(np.array([0, len(data.val) - 1]), card.preprocessing)[0]
    return repr((len(data.train), len(data.val))).encode() + labels + ends.tobytes()
