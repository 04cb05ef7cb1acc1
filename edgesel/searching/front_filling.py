"""A front worth looking at: models well past the chosen one, with no wide gaps."""

import math
from dataclasses import dataclass
from itertools import pairwise

from edgesel.runs.records import ORIGINAL
from edgesel.searching.phase import Phase
from edgesel.searching.steps import Cut, Outcome

LIGHT_RECIPE, DEEP_RECIPE, DEEP_DROP = 2, 3, 3.0  # past that drop, a parent has little left to forget


@dataclass(frozen=True)
class Gap:
    start: Outcome
    saving: float  # none, for a model that lies in the gap but is beaten by a faster one
    cuts: int  # that would close it

    @property
    def key(self) -> tuple[str, float]:
        return self.start.entry.id, round(self.saving, 1)


def fill_front(phase: Phase) -> None:
    log, tried = phase.log, set[tuple[str, float]]()
    while gaps := [gap for gap in _gaps(phase) if gap.key not in tried]:
        start, saving, cuts = gaps[0].start, gaps[0].saving, sum(gap.cuts for gap in gaps)
        tried.add(gaps[0].key)
        if not phase.affords(0.7, start):
            continue
        # Later cuts are smaller, so their overhead is less. Time for one more is kept, for a miss.
        overhead = (log.planning(start) + log.overhead(start)) * (1 + 0.7 * cuts)
        seconds = max((phase.left - overhead) / (cuts + 0.5), phase.trial_seconds / 2)
        seconds = min(seconds, 6 * phase.trial_seconds)
        recipe = max(start.recipe, DEEP_RECIPE if log.drop(start) > log.limit + DEEP_DROP else LIGHT_RECIPE)
        made = (
            log.cut(start, Cut(saving, seconds, [recipe])) if saving else log.train(start, seconds, [recipe])
        )
        for child in made:
            log.record(child)


def _gaps(phase: Phase) -> list[Gap]:
    """The most wanted first: past the chosen model, then before it, then any that add to the count."""
    log, settings = phase.log, phase.settings
    baseline = min(log.cost(each) for each in log.recorded if each.entry.network == ORIGINAL)
    front, chosen = [each for each in log.front if log.cost(each) <= baseline], log.cost(log.chosen)
    past, before, narrow = list[Gap](), list[Gap](), list[Gap]()
    for slower, faster in pairwise(front):
        width, parent = math.log(log.cost(slower) / log.cost(faster)), _parent_near(phase, slower)
        cuts = math.ceil(width / settings.front_saving) - 1
        middle = log.cost(faster) * math.exp(width / 2)
        beaten = _parents_near(phase, middle, width / 2 - 2 * settings.least_saving)
        if width <= settings.front_gap:
            narrow += [Gap(parent, width / 2, 1)] * (middle < chosen and width > 4 * settings.least_saving)
        elif beaten:
            (past if middle < chosen else before).append(Gap(min(beaten, key=log.drop), 0, 1))
        elif middle < chosen:
            past.append(Gap(parent, width / (cuts + 1), cuts))
        else:  # a model here must be more accurate than the chosen one, so the cut is as light as will do
            lightest = max(width - settings.front_gap + settings.least_saving, 2 * settings.least_saving)
            before.append(Gap(parent, min(lightest, settings.front_saving), 1))
    missing = settings.front_reach - math.log(chosen / log.cost(front[-1]))
    if missing > 0:
        # With little time, fewer and wider cuts.
        step = (
            settings.front_saving
            if phase.affords(2 * missing / settings.front_saving, front[-1])
            else 0.93 * settings.front_gap
        )
        cuts = math.ceil(missing / step)
        saving = max(missing / cuts + settings.least_saving / 2, 3 * settings.least_saving)
        past.append(Gap(_parent_near(phase, front[-1]), saving, cuts))
    lacking = settings.front_models - len(log.front) - sum(gap.cuts for gap in past + before)
    return [*past, *before[:1], *sorted(narrow, key=lambda gap: -gap.saving)[: max(lacking, 0)]]


def _parents_near(phase: Phase, cost: float, within: float) -> list[Outcome]:
    return [each for each in phase.log.parents if abs(math.log(phase.log.cost(each) / cost)) <= within]


def _parent_near(phase: Phase, slower: Outcome) -> Outcome:
    """The most accurate that costs about as much. A model may be on the front only for its parameters."""
    log = phase.log
    near = _parents_near(phase, log.cost(slower), phase.settings.least_saving / 2)
    return min(near, key=log.drop, default=log.parents[0])
