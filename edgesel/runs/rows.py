"""What each val image contributed to each candidate's score."""

import numpy as np
import safetensors.numpy

from edgesel.core.errors import InputError, gist
from edgesel.measures.measure import Measure
from edgesel.measures.naming import measure_for
from edgesel.runs.evidence import read_evidence
from edgesel.runs.folder import Run
from edgesel.runs.records import ORIGINAL

KEY, VERSION_1_KEY = "images", "rows"


def write_rows(run: Run, identity: str, rows: np.ndarray) -> None:
    run.write(identity, "val.safetensors", safetensors.numpy.save({KEY: np.ascontiguousarray(rows)}))


def measure_of(run: Run) -> Measure:
    return measure_for(run.manifest.task or "outputs", labelled=run.manifest.labelled)


def stored_rows(run: Run, identity: str) -> dict[str, np.ndarray]:
    path = run.file(identity, "val.safetensors")
    try:
        return safetensors.numpy.load(run.read(identity, "val.safetensors")) if path.exists() else {}
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged ({gist(error)}). Restore it from a copy.") from error


def val_rows(run: Run, identity: str) -> np.ndarray | None:
    """Laid out as the run's measure says."""
    stored = stored_rows(run, identity)
    return _from_version_1(run, stored[VERSION_1_KEY]) if VERSION_1_KEY in stored else stored.get(KEY)


def changed_images(measure: Measure, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The places of the images whose prediction changed, from the most harmed to the most helped."""
    gain, changed = measure.image_scores(after) - measure.image_scores(before), measure.changed(before, after)
    return np.flatnonzero(changed)[np.argsort(gain[changed], kind="stable")]


def _from_version_1(run: Run, rows: np.ndarray) -> np.ndarray | None:
    """Accuracy's rows lacked the label, agreement's their denominator, and a user's metric had none."""
    if rows.ndim == 2:
        original = stored_rows(run, ORIGINAL).get(VERSION_1_KEY)
        labels = read_evidence(run).labels if run.manifest.labelled or original is None else original[:, 2]
        return None if labels is None else np.column_stack([rows, labels])
    if rows.ndim == 1:
        return None if len(rows) == 1 else np.stack([rows, np.ones_like(rows)], 1)[..., None]
    return rows
