"""Reading runs of version 1, which named no task and kept no figures per class."""

from edgesel.measures.measure import AGREEMENT
from edgesel.measures.summary import summarise
from edgesel.runs.folder import Run
from edgesel.runs.records import ORIGINAL
from edgesel.runs.rows import VERSION_1_KEY, measure_of, stored_rows, val_rows


def migrate(run: Run) -> None:
    """In memory; the folder changes only if the search is resumed."""
    manifest = run.manifest
    manifest.options.setdefault("crop", True)
    manifest.labelled = manifest.metric != AGREEMENT
    rows = stored_rows(run, ORIGINAL).get(VERSION_1_KEY)
    if manifest.task is None and rows is not None and rows.shape != (1,):
        manifest.task = "outputs" if rows.ndim == 1 else "classes" if rows.ndim == 2 else "masks"
    if (before := val_rows(run, ORIGINAL)) is None:
        return
    for entry in run.entries.values():
        after = val_rows(run, entry.id)
        if not entry.val_breakdown and after is not None and after.shape == before.shape:
            breakdown = summarise(measure_of(run), manifest.class_names, (before, after))
            run.entries[entry.id] = entry.having(val_breakdown=breakdown)
