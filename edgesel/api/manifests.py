"""What a run records about how it was started."""

import hashlib
import json
import os
import platform
from importlib.metadata import version
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from edgesel.candidates.job import Job, Subject
from edgesel.core.preprocessing import ModelCard
from edgesel.data.dataset import Split
from edgesel.runs.records import Manifest

LIBRARIES = ("edgesel", "torch", "onnx", "onnxruntime", "onnxsim", "pymoo", "numpy")


def describe(
    command: Literal["search", "select"], subject: Subject, data: Any, options: dict[str, Any], *identity: Any
) -> Manifest:
    """`identity` is what, besides the weights and val, must be the same for a run to be resumed.

    Train is left out, so that a damaged image can be removed from it.
    """
    job, card = subject if isinstance(subject, Job) else None, subject.original.card
    heading = json.dumps(
        [card.model_dump(exclude_defaults=True), identity, job and len(job.data.val)], sort_keys=True
    )
    val = b"" if not job else _outline(job.data.val, card)
    values = b"" if not job or job.data.val.values is None else job.data.val.values.tobytes()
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
        fingerprint=_fingerprint(subject, heading, val + values),
        versions={"python": platform.python_version(), **{name: version(name) for name in LIBRARIES}},
        task=job.task.name if job else None,
        labelled=not (job and job.task.measure.agreement),
        metric=job.task.score_name if job else None,
        class_names=subject.original.card.class_names,
        notes=subject.notes,
    )


def is_of_version_1_job(stored: Manifest, job: Job, settings: dict[str, Any], device_key: str) -> bool:
    """Version 1 hashed the card's and the options' reprs, as they were then, and the length of train."""
    card = job.original.card
    how = card.preprocessing and _as_repr(card.preprocessing, "size mean std crop_pct interpolation")
    rest = f"guessed={card.guessed}, class_names={stored.class_names!r}, precision='fp32'"
    options = {
        key: settings[key] for key in ("max_drop", "minimize", "precision", "keep_size", "rank", "seed")
    }
    heading = f"(ModelCard(version=1, preprocessing={how}, {rest}), {(options, device_key, stored.metric)!r})"
    lengths = repr((stored.examples.get("train", len(job.data.train)), len(job.data.val))).encode()
    same = stored.fingerprint == _fingerprint(job, heading, lengths + _outline(job.data.val, card))
    return same and not (card.preprocessing and card.preprocessing.bgr)


def _as_repr(record: BaseModel, fields: str) -> str:
    values = (f"{name}={getattr(record, name)!r}" for name in fields.split())
    return f"{type(record).__name__}({', '.join(values)})"


def _fingerprint(subject: Subject, heading: str, data: bytes) -> str:
    digest = hashlib.sha256(heading.encode())
    for weight in subject.original.weights.values():
        digest.update(weight.detach().cpu().numpy().tobytes())
    digest.update(data)
    return digest.hexdigest()


def _outline(val: Split, card: ModelCard) -> bytes:
    labels = b"" if val.labels is None else val.labels.tobytes()
    return labels + val.inputs(np.array([0, len(val) - 1]), card.preprocessing)[0].tobytes()
