"""The front, and the choice from it. Both rest on val alone."""

import math
from collections.abc import Iterable

from edgesel.runs.constraint import ROUNDING, Constraint
from edgesel.runs.records import ORIGINAL, Entry, Objective

MOST_NOISE = 0.15


def cost(entry: Entry, minimize: Objective) -> tuple[float, float]:
    latency = entry.best_known_ms or math.inf
    return (latency, entry.parameters) if minimize == "latency" else (entry.parameters, latency)


def _shown_faster(entry: Entry) -> bool:
    """Than the original, by more than the timing's own noise. One disturbed round can make that look huge."""
    return not entry.speedup_error or (entry.speedup or 0) - min(entry.speedup_error, MOST_NOISE) > 1


def most_accurate(entries: Iterable[Entry], constraint: Constraint) -> Entry | None:
    """By its worst loss, so that no class is given up for the total. A gain on the original is luck."""
    return min(
        entries,
        key=lambda entry: (max(0, constraint.drop_of(entry)), entry.id != ORIGINAL, cost(entry, "latency")),
        default=None,
    )


def choose(entries: Iterable[Entry], constraint: Constraint, minimize: Objective) -> Entry | None:
    """Under a limit on latency, the most accurate that meets it. Otherwise, or failing that, the cheapest."""
    allowed = list(filter(constraint.allows, entries))
    if constraint.max_latency and (in_time := list(filter(constraint.fast_enough, allowed))):
        return most_accurate(in_time, constraint)
    return min(
        allowed,
        key=lambda entry: (minimize == "latency" and not _shown_faster(entry), cost(entry, minimize)),
        default=None,
    )


def front(entries: Iterable[Entry], constraint: Constraint) -> list[Entry]:
    """Entries that none beats on accuracy, parameters and latency at once, slowest first, and the originals.

    One whose total meets the limit but that may not be chosen is left off: its score is luck, or hides harm.
    """
    trusted = [
        e
        for e in entries
        if not e.wrong_on_target
        and (
            e.network == ORIGINAL
            or constraint.allows(e)
            or e.val_drop is None
            or e.val_drop > constraint.finite.max_drop + ROUNDING
        )
    ]
    scores = [(entry.val_drop or 0, *cost(entry, "parameters")) for entry in trusted]
    rivals = [
        own for e, own in zip(trusted, scores, strict=True) if e.network != ORIGINAL or constraint.allows(e)
    ]

    def beaten(own: tuple[float, ...]) -> bool:
        return any(other != own and all(a <= b for a, b in zip(other, own, strict=True)) for other in rivals)

    aimed = constraint.max_latency and choose(trusted, constraint, "latency")
    kept = [
        entry
        for entry, own in zip(trusted, scores, strict=True)
        if entry.network == ORIGINAL or entry is aimed or not beaten(own)
    ]
    return sorted(kept, key=lambda entry: cost(entry, "latency"), reverse=True)
