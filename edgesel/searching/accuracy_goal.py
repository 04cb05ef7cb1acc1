"""The fastest model within the limit: cut the incumbent, recover the child, and go on from it if it passes.

Each child starts from its recovered parent, so training adds up. A trial says how long a cut will take to
recover, and the cut is sized so that it can. That finds the limit whether it is at 1.2x or 100x.
"""

import math
from dataclasses import replace

import numpy as np

from edgesel.searching.aggressive_cuts import needs_its_size, try_aggressive_cuts
from edgesel.searching.phase import Phase
from edgesel.searching.recovery import reach_of_a_cut, recoverable_drop, recovered_and_recorded, trained
from edgesel.searching.sizing import fit_size
from edgesel.searching.steps import Outcome
from edgesel.searching.trials import best_trial

MOST_SHRUNK = 2  # times that a cut is made smaller before it is trained anyway


def cut_to_the_limit(phase: Phase) -> None:
    log = phase.log
    if not log.lines:
        first, original = log.incumbent, log.parents[0]
        fit_size(phase, first, least := phase.settings.least_first_shrinkage * phase.affords(8, first))
        if first is not original:  # INT8 may spend accuracy that a smaller input would turn into more speed
            fit_size(phase, original, least + log.incumbent.saving)
        if phase.settings.aggressive and not log.incumbent.pruned:
            try_aggressive_cuts(phase)
    _descend(phase)
    _train_the_nearest_miss(phase)
    fitted = {(line.start.entry.parameters, line.start.trained) for line in log.taken("resize")}
    if (log.incumbent.entry.parameters, log.incumbent.trained) not in fitted:
        # Accuracy that it has to spare is worth more than one more model on the front.
        fit_size(replace(phase, before_front=False), log.incumbent)


def _descend(phase: Phase) -> None:
    log, settings = phase.log, phase.settings
    saving = settings.retrained_saving if log.incumbent.retrained else settings.first_saving
    resize, widths_first, misses, shrunk = True, needs_its_size(phase), 0, 0
    untrained: Outcome | None = None  # a cut that is past the limit, and yet shallower than training can mend
    while phase.affords(3, parent := untrained or log.incumbent) and misses < settings.most_misses:
        saving = min(max(saving, settings.least_cut), settings.most_saving)
        if not (child := best_trial(phase, parent, saving, resize and not widths_first)):
            saving = saving / 2 if misses else settings.first_saving
            resize, widths_first, misses = True, False, misses + 1
            continue
        saving, misses = min(saving, child.saving - parent.saving), 0
        share = settings.first_try_share if phase.affords(20, child) else 1
        reach = reach_of_a_cut(phase, child, share * phase.training_time(child))
        if untrained and log.drop(child) > reach:  # the deeper cut was one too many
            child = untrained
        elif (
            log.drop(child) > reach
            and saving > settings.least_cut
            and shrunk < MOST_SHRUNK
            and phase.affords(5, child)
        ):
            bearable = (reach - log.drop(parent)) / max(log.drop(child) - log.drop(parent), 1e-9)
            saving, shrunk = saving * np.clip(bearable, 0.35, 0.75), shrunk + 1
            continue
        elif not log.passes(child) and (further := _room_to_deepen(phase, parent, child, share)):
            untrained, saving, shrunk = log.record(child), saving * further, 0
            continue
        # If a deepened cut fails, the one that it came from is still a better bet than a new one.
        tries = [child, untrained] if untrained and child is not untrained else [child]
        child = _first_to_recover(phase, tries, 1.7 * share if saving > 1.5 * settings.least_cut else 1)
        untrained, shrunk = None, 0
        if log.passes(child):  # the less of the time it took, the deeper the next cut can be
            saving *= np.clip(0.35 * math.log(1 + max(phase.left, 0) / child.trained), 0.5, 1.6)
        else:
            saving /= 2
            fit_size(phase, child)
        # A smaller input shines in a trial, so after failing it would win the next one too.
        resize = log.passes(child) or child.shrinkage == parent.shrinkage


def _first_to_recover(phase: Phase, children: list[Outcome], share: float) -> Outcome:
    """Or else the last of them. Each that is trained is recorded."""
    for each in children:
        if phase.log.passes(child := recovered_and_recorded(phase, each, share)):
            break
    return child


def _room_to_deepen(phase: Phase, parent: Outcome, child: Outcome, share: float) -> float:
    """The next cut as a share of this one, or 0. If it proves too deep, a larger input can make up for it."""
    log = phase.log
    one_cut = log.planning(child) + log.overhead(child) + phase.trial_seconds
    reach = reach_of_a_cut(phase, child, share * (phase.training_time(child) - one_cut))
    if (
        not (phase.resizable and phase.affords(15, child))
        or log.drop(child) > phase.settings.deepening * reach
    ):
        return 0
    spare = (reach - log.drop(child)) / max(log.drop(child) - log.drop(parent), 1e-9)
    return float(np.clip(spare / 2, 0.3, 1))


def _train_the_nearest_miss(phase: Phase) -> None:
    """With too little time for another cut."""
    log, least = phase.log, phase.log.incumbent.saving + phase.settings.least_saving / 3
    child = min((each for each in log.parents if each.saving > least), key=log.drop, default=None)
    if not child:
        return
    seconds = phase.left - 1.3 * log.overhead(child)
    if seconds > phase.trial_seconds and log.drop(child) <= recoverable_drop(phase, child, 3 * seconds):
        log.record(trained(phase, child, seconds))
