"""The most accurate model within a time: cut down to it in a few steps, then train for all the time left."""

import math
from dataclasses import replace

from edgesel.recovery.distillation import RECIPES
from edgesel.searching.phase import Phase
from edgesel.searching.recovery import trained
from edgesel.searching.steps import Cut, Outcome
from edgesel.searching.trials import best_trial

ON_THE_WAY = 0.2  # of the time left, for training the cuts before the last
RECIPE_TEST = 0.12  # of it, for each of two recipes; a trial is too short to show a high rate's worth
ROUNDS = (0.3, 1.0)  # of it; each is recorded, so that an interrupt keeps some of the training


def cut_to_the_time(phase: Phase) -> None:
    log = phase.log
    if not any(each.pruned or log.passes(each) for each in _in_time(phase)):
        _descend(phase)
    best = min((each for each in _in_time(phase) if each.pruned), key=log.drop, default=None)
    if not best or any(log.passes(each) and not each.pruned for each in _in_time(phase)):
        return
    if (seconds := RECIPE_TEST * phase.training_time(best)) > 2 * phase.trial_seconds:
        other = best.recipe + (1 if best.recipe < len(RECIPES) - 1 else -1)
        best = log.record(trained(phase, best, seconds, [best.recipe, other]))
    smaller = [each for each in log.steps.ladder if each > best.shrinkage]
    kept_back = 0 if smaller else log.planning(best) + 1.5 * (log.overhead(best) + phase.trial_seconds)
    for share in ROUNDS:
        if (seconds := share * (phase.training_time(best) - kept_back)) > 2 * phase.trial_seconds:
            best = log.record(trained(phase, best, seconds))
    # A slightly faster one, in case the last timing finds it just too slow.
    if smaller:
        spares = log.resize(best, smaller[0]) if phase.left > log.overhead(best) else []
    else:
        cut = Cut(1.3 * phase.settings.least_saving, phase.trial_seconds, [best.recipe])
        spares = log.cut(best, cut) if phase.affords(1, best) else []
    for spare in spares:
        log.record(spare)


def _excess(phase: Phase, outcome: Outcome) -> float:
    """The saving that it still needs."""
    assert phase.log.limits.max_latency
    return math.log(phase.log.cost(outcome) / (phase.settings.latency_margin * phase.log.limits.max_latency))


def _in_time(phase: Phase) -> list[Outcome]:
    """With at least half of the margin."""
    most = -math.log(phase.settings.latency_margin) / 2
    return [each for each in phase.log.parents if _excess(phase, each) <= most]


def _descend(phase: Phase) -> None:
    """Training cannot mend what a precision loses, so it does not start from an original that fails."""
    log, settings, misses = phase.log, phase.settings, 0
    starts = [each for each in log.parents if each.pruned or log.passes(each)]
    current = min(starts or log.parents, key=log.cost)
    whole = replace(phase, before_front=False)  # the front can wait until the goal is met
    while current not in _in_time(phase) and misses < settings.most_misses and whole.affords(1, current):
        gap = _excess(phase, current)
        cuts = math.ceil(gap / settings.latency_saving) + misses if phase.affords(10, current) else 1
        if not (child := best_trial(phase, current, max(gap / cuts, settings.least_saving / 2))):
            misses += 1
            continue
        if cuts > 1 and not log.passes(child):
            child = trained(phase, child, max(ON_THE_WAY * phase.left / cuts, phase.trial_seconds))
        current, misses = log.record(child, retune=phase.affords(10, child)), 0
