"""The front, and the choice from it. Both rest on val alone."""

import math
from collections.abc import Iterable

from edgesel.runs.records import ORIGINAL, Entry, Objective

ROUNDING = 1e-6


def within(entry: Entry, max_drop: float) -> bool:
    """A pruned model is the best of many tries on one val set, so it must also pass with an allowance."""
    if entry.id == ORIGINAL:
        return True
    if entry.val_drop is None or entry.wrong_on_target:
        return False
    allowance = (
        entry.cautious_drop if entry.network != ORIGINAL and entry.cautious_drop is not None else -math.inf
    )
    return max(entry.val_drop, allowance) <= max_drop + ROUNDING


def cost(entry: Entry, minimize: Objective) -> tuple[float, float]:
    latency = entry.best_known_ms or math.inf
    return (latency, entry.parameters) if minimize == "latency" else (entry.parameters, latency)


def _shown_faster(entry: Entry) -> bool:
    """Than the original, by more than the timing's own noise."""
    return not entry.speedup_error or (entry.speedup or 0) - entry.speedup_error > 1


def choose(entries: Iterable[Entry], max_drop: float, minimize: Objective) -> Entry:
    return min(
        (e for e in entries if within(e, max_drop) and (minimize != "latency" or _shown_faster(e))),
        key=lambda entry: cost(entry, minimize),
    )


def front(entries: Iterable[Entry], max_drop: float) -> list[Entry]:
    """Entries that none beats on accuracy, parameters and latency at once, slowest first, and the originals.

    One that meets the limit on val but not with the allowance is left off: its score is probably luck.
    """
    trusted = [
        e
        for e in entries
        if not e.wrong_on_target
        and (within(e, max_drop) or (e.val_drop or 0) > max_drop + ROUNDING or e.val_drop is None)
    ]
    scores = [(entry.val_drop or 0, *cost(entry, "parameters")) for entry in trusted]

    def beaten(own: tuple[float, ...]) -> bool:
        return any(other != own and all(a <= b for a, b in zip(other, own, strict=True)) for other in scores)

    kept = [
        entry
        for entry, own in zip(trusted, scores, strict=True)
        if entry.network == ORIGINAL or not beaten(own)
    ]
    return sorted(kept, key=lambda entry: cost(entry, "latency"), reverse=True)
