"""The most accurate model within a time: cut down to it in a few steps, then train for all the time left."""

import math

from edgesel.recovery.distillation import RECIPES
from edgesel.searching.phase import Phase
from edgesel.searching.recovery import trained
from edgesel.searching.steps import Outcome
from edgesel.searching.trials import best_trial

ON_THE_WAY = 0.2  # of the time left, for training the cuts before the last
RECIPE_TEST = 0.12  # of it, for each of two recipes; a trial is too short to show a high rate's worth


def cut_to_the_time(phase: Phase) -> None:
    log = phase.log
    in_time = [each for each in log.parents if log.limits.fast_enough(each.entry)]
    best = min(in_time, key=log.drop, default=None) or _descended(phase)
    if not best or (not best.pruned and log.passes(best)):
        return
    seconds = RECIPE_TEST * phase.training_time(best)
    if seconds > 2 * phase.trial_seconds:
        other = best.recipe + (1 if best.recipe < len(RECIPES) - 1 else -1)
        best = trained(phase, best, seconds, [best.recipe, other])
    if (seconds := phase.training_time(best)) > phase.trial_seconds:
        best = trained(phase, best, seconds)
    best = log.record(best)
    # In case the last timing finds it just too slow.
    smaller = [each for each in log.steps.ladder if each > best.shrinkage]
    if smaller and phase.left > log.overhead(best):
        for outcome in log.resize(best, smaller[0]):
            log.record(outcome)


def _descended(phase: Phase) -> Outcome | None:
    log, settings = phase.log, phase.settings
    assert log.limits.max_latency
    wanted, current = settings.latency_margin * log.limits.max_latency, min(log.parents, key=log.cost)
    while (gap := math.log(log.cost(current) / wanted)) > -math.log(settings.latency_margin) / 2:
        cuts = math.ceil(gap / settings.latency_saving) if phase.affords(10, current) else 1
        saving = max(gap / cuts, settings.least_saving / 2)
        if not phase.affords(1, current) or not (child := best_trial(phase, current, saving)):
            return None
        if cuts > 1 and not log.passes(child):
            child = trained(phase, child, max(ON_THE_WAY * phase.left / cuts, phase.trial_seconds))
        current = log.record(child, retune=phase.affords(10, child))
    return current
