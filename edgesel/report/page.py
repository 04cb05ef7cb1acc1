"""A run as one HTML page that loads nothing else."""

import shlex

from jinja2 import Environment, PackageLoader, StrictUndefined

from edgesel.report.candidate import MOST_CLASSES, Candidate
from edgesel.report.front import charts, lowest_allowed
from edgesel.runs.choosing import cost
from edgesel.runs.evidence import read_evidence
from edgesel.runs.folder import Run
from edgesel.runs.records import ORIGINAL, Entry


def render(run: Run, *, inside_run: bool) -> str:
    """A page that is `inside_run` takes the run's path from its own address, so it can move with it."""
    evidence, manifest = read_evidence(run), run.manifest
    entries = sorted(
        run.entries.values(), key=lambda entry: (entry.id != ORIGINAL, -cost(entry, "latency")[0])
    )
    has_choice = manifest.chosen or (manifest.command == "search" and entries)
    chosen, front = run.chosen if has_choice else None, run.front
    templates = Environment(
        loader=PackageLoader("edgesel.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"quoted": shlex.quote, "short": _short}
    return templates.get_template("page.html").render(
        manifest=manifest,
        folder=str(run.path.resolve()),
        inside_run=inside_run,
        original=run.entries.get(ORIGINAL),
        chosen=chosen,
        candidates=[Candidate(run, evidence, entry) for entry in entries],
        standings={entry.id: _standing(run, entry, chosen, front) for entry in entries},
        charts=charts(run),
        lowest=lowest_allowed(run),
        most_classes=MOST_CLASSES,
    )


def _standing(run: Run, entry: Entry, chosen: Entry | None, front: list[Entry]) -> tuple[str, str]:
    """Its style, and the words for it."""
    if entry == chosen:
        return "chosen", "chosen" if run.manifest.chosen else "best so far"
    if entry.network == ORIGINAL and not entry.wrong_on_target:
        return "baseline", "original" if entry.id == ORIGINAL else f"{entry.precision.upper()} baseline"
    if run.manifest.command == "search" and (objection := run.constraint.objection(entry)):
        return "outside", objection
    return ("front", "on the front") if entry in front else ("beaten", "beaten")


def _short(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k"), (0, "")):
        if abs(value) >= size:
            return f"{float(f'{value / (size or 1):.3g}'):g}{suffix}"
    return "-"
