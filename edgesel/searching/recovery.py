"""How long to train a cut, and whether the time left can bring it within the limit."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from edgesel.recovery.distillation import RECIPES
from edgesel.searching.phase import Phase
from edgesel.searching.steps import Outcome

TELLING = 2.0  # times the limit


def recovered(phase: Phase, child: Outcome, share: float) -> Outcome:
    """Training rounds, each as long as the limit seems to need, within a share of the time left."""
    log, settings = phase.log, phase.settings
    first = child
    kept_back = phase.training_time(child) * max(0, 1 - share)
    for rounds in count():
        left = phase.training_time(child)
        room = left - kept_back
        if (
            rounds
            and room < phase.trial_seconds
            and log.drop(child) <= recoverable_drop(phase, child, left / 2)
        ):
            room = left / 2  # a near miss is a better bet than a new, smaller cut
        if log.passes(child) or room < phase.trial_seconds:
            break
        if rounds and share < 1 and log.drop(child) > recoverable_drop(phase, child, 3 * room):
            break
        if rounds and _too_slow(phase, first, child, room):
            break
        excess = _excess(phase, child) / max(log.limit - _floor(phase, child), 0.01)
        growth = float(np.clip(excess ** (1 / _decay(phase, child)), *settings.growth_range))
        seconds = max(child.trained, phase.trial_seconds) * growth
        seconds = room if room < 1.5 * seconds else seconds
        before, child = child, trained(phase, child, seconds)
        stalled = child.loss > settings.stalled * before.loss
        stalled &= log.drop(child) > settings.stalled * log.drop(before)
        stalled &= child.recipe >= before.recipe  # a gentler recipe deserves a round of its own
        if stalled and seconds > 8 * phase.trial_seconds and phase.resizable and phase.affords(8, child):
            break
    return child


def _too_slow(phase: Phase, first: Outcome, child: Outcome, seconds: float) -> bool:
    """After long training its own curve is known, and may be far flatter than any that a forecast assumes."""
    if child.trained < phase.settings.first_horizon:
        return False
    fall = math.log(_excess(phase, first) / _excess(phase, child))
    decay = max(fall, 0) / math.log(child.trained / max(first.trained, 1))
    return phase.log.drop(child) > _mended(phase, child, phase.settings.curve_allowance * seconds, decay)


def recovered_and_recorded(phase: Phase, child: Outcome, share: float) -> Outcome:
    child = recovered(phase, child, share)
    return phase.log.record(child, retune=phase.log.passes(child) and phase.affords(10, child))


def trained(phase: Phase, child: Outcome, seconds: float, recipes: Sequence[int] = ()) -> Outcome:
    """One training round, undone if it hurts. Spare workers try the neighbouring recipes."""
    log = phase.log
    nearest = sorted(range(len(RECIPES)), key=lambda other: (abs(other - child.recipe), -other))
    results = log.train(child, seconds, recipes or nearest[: log.steps.workers])
    best = min(results, key=lambda outcome: outcome.loss, default=None)
    if best and (best.loss <= phase.settings.kept_round * child.loss or log.drop(best) <= log.drop(child)):
        return best
    too_bold = (
        not best or seconds > 4 * phase.trial_seconds or best.loss > phase.settings.clearly * child.loss
    )
    return replace(
        child,
        recipe=max(phase.settings.least_recipe, child.recipe - too_bold),
        trained=child.trained + seconds,
    )


def recoverable_drop(phase: Phase, child: Outcome, seconds: float) -> float:
    """The largest drop now that this much more training would bring within the limit."""
    return _mended(phase, child, seconds, _decay(phase, child))


def _mended(phase: Phase, child: Outcome, seconds: float, decay: float) -> float:
    floor, longer = _floor(phase, child), 1 + max(seconds, 0) / max(child.trained, phase.trial_seconds)
    return floor + (phase.log.limit - floor) * longer**decay


def reach_of_a_cut(phase: Phase, child: Outcome, seconds: float) -> float:
    """The largest drop that a trial may leave. A long budget takes more cuts, not one on a long forecast."""
    longest = max((each.trained for line in phase.log.taken("train") for each in line.outcomes), default=0)
    horizon = max(phase.settings.first_horizon, phase.settings.horizon_growth * longest)
    return recoverable_drop(phase, child, min(seconds, horizon))


def _floor(phase: Phase, child: Outcome) -> float:
    """The drop that no training removes: the allowance for a finite val split."""
    low, high = child.entry.val_drop_interval or (0, 0)
    return min((high - low) / 4, 0.6 * phase.log.limit)


def _excess(phase: Phase, child: Outcome) -> float:
    return max(phase.log.drop(child) - _floor(phase, child), 0.1 * phase.log.limit, 0.01)


def _decay(phase: Phase, child: Outcome) -> float:
    """As measured by the training rounds so far, the latest counting most.

    A round that began near the limit shows mostly the noise of its two scores, and counts for less.
    """
    decay = phase.settings.first_decay
    for line in phase.log.taken("train"):
        if line.outcomes and line.start.trained and line.start.retrained == child.retrained:
            after = min(line.outcomes, key=phase.log.drop)
            fall = max(0, math.log(_excess(phase, line.start) / _excess(phase, after)))
            seen = fall / math.log(after.trained / line.start.trained)
            weight = min(_excess(phase, line.start) / max(TELLING * phase.log.limit, 0.01), 1) / 2
            decay = float(np.clip(decay + weight * (seen - decay), *phase.settings.decay_range))
    return decay
