"""Cuts of several times at once. An easy task bears them, and light cuts would never get that far."""

from edgesel.searching.phase import Phase
from edgesel.searching.recovery import recovered_and_recorded, trained
from edgesel.searching.sizing import fit_size
from edgesel.searching.steps import Cut, Outcome

HIGHEST_RATE, HIGH_RATE = 4, 3  # among the recipes


def try_aggressive_cuts(phase: Phase) -> None:
    """A smaller input is the cheapest cut, unless it erases fine detail. So one of them keeps the size."""
    log, settings, parent = phase.log, phase.settings, phase.log.incumbent

    def tried(saving: float, recipe: int, resize: bool) -> list[Outcome]:
        saving -= parent.shrinkage
        if saving < settings.retrained_saving or not phase.affords(5, parent):
            return []
        seconds = min(phase.left / 8, settings.aggressive_seconds)
        return log.cut(parent, Cut(saving, seconds, [recipe], resize=resize, aggressive=True))

    deep = [_second_look(phase, child) for child in tried(settings.deep_saving, HIGHEST_RATE, True)]
    if any(_adopted(phase, parent, child) for child in deep):
        return
    hard = any((child.entry.val_drop or 0) > log.limit + settings.hopeless for child in deep)
    others = (
        [] if hard else tried(settings.middle_saving, HIGH_RATE, True) if not _erased(phase, deep) else []
    )
    if phase.resizable and (not hard or needs_its_size(phase)):
        others += tried(settings.narrow_saving, HIGH_RATE, False)
    for child in sorted(others, key=log.drop):
        if _adopted(phase, parent, child):
            return


def _second_look(phase: Phase, child: Outcome) -> Outcome:
    """Just out of reach, easy and hard tasks look alike. A little more training tells them apart."""
    log, settings = phase.log, phase.settings
    if settings.recoverable < log.drop(child) - log.limit <= settings.doubtful and phase.affords(10, child):
        longer = trained(phase, child, 2 * child.trained)
        if log.drop(longer) <= settings.mended * log.drop(child):
            return longer
    return child


def needs_its_size(phase: Phase) -> bool:
    """A smaller input broke the original, and no training has mended that."""
    log = phase.log
    resized = (each for line in log.taken("resize") if not line.start.pruned for each in line.outcomes)
    broken = any(log.drop(each) > log.limit + phase.settings.recoverable for each in resized)
    return broken and not (log.incumbent.retrained and log.incumbent.shrinkage)


def _erased(phase: Phase, children: list[Outcome]) -> bool:
    """It has learnt the rest and next to nothing of one class, so the smaller input has erased that class."""
    return any(
        child.shrinkage
        and (child.entry.val_drop or 0) < phase.log.limit + phase.settings.recoverable_at_full_size
        and (parts := child.entry.val_breakdown)
        and parts.riskiest_class
        and parts.riskiest_class.drop > phase.settings.erased_class
        for child in children
    )


def _adopted(phase: Phase, parent: Outcome, child: Outcome) -> bool:
    """Recovers it, if it is within reach. True if it then becomes the incumbent."""
    log, settings = phase.log, phase.settings
    slow = phase.resizable and child.shrinkage == parent.shrinkage
    if (
        log.drop(child) > log.limit + settings.recoverable
        or (slow and (child.entry.val_drop or 0) > log.limit + settings.recoverable_at_full_size)
        or (not slow and _erased(phase, [child]))
    ):
        return False
    child = recovered_and_recorded(phase, child, settings.first_try_share)
    if not log.passes(child):
        fit_size(phase, child)
    return log.incumbent.retrained
