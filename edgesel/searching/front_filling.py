"""A front worth looking at: models well past the chosen one, with no wide gaps."""

import math
from dataclasses import dataclass
from itertools import pairwise

from edgesel.runs.records import ORIGINAL
from edgesel.searching.log import Action
from edgesel.searching.phase import Phase
from edgesel.searching.steps import Cut, Outcome

LIGHT_RECIPE, DEEP_RECIPE, DEEP_DROP = 2, 3, 3.0  # past that drop, a parent has little left to forget
type Key = tuple[Action, float, float]


@dataclass(frozen=True)
class Gap:
    """Two neighbours that are too far apart, as the step that should land between them."""

    action: Action
    start: Outcome
    amount: float = 0  # a cut's saving, or the shrinkage to resize to
    steps: int = 1  # that would close it

    @property
    def key(self) -> Key:
        """More training gives the same key, so each gap is trained for only once."""
        return self.action, round(self.start.saving, 2), round(self.amount, 1)


def fill_front(phase: Phase) -> None:
    log, tried = phase.log, set[Key]()
    while gaps := [gap for gap in _gaps(phase, tried) if gap.key not in tried]:
        tried.add(gaps[0].key)
        for outcome in _filled(phase, gaps[0], sum(gap.steps for gap in gaps)):
            log.record(outcome)


def _filled(phase: Phase, gap: Gap, steps: int) -> list[Outcome]:
    log, start = phase.log, gap.start
    if gap.action == "resize":
        return log.resize(start, gap.amount) if phase.left > log.overhead(start) else []
    if not phase.affords(0.7, start):
        return []
    # Later cuts are smaller, so their overhead is less. Time for one more is kept, for a miss.
    overhead = (log.planning(start) + log.overhead(start)) * (1 + 0.7 * steps)
    seconds = min(
        max((phase.left - overhead) / (steps + 0.5), phase.trial_seconds / 2),
        phase.settings.front_trials * phase.trial_seconds,
    )
    if gap.action == "train":
        return log.train(start, seconds, [start.recipe])
    recipe = max(start.recipe, DEEP_RECIPE if log.drop(start) > log.limit + DEEP_DROP else LIGHT_RECIPE)
    return log.cut(start, Cut(gap.amount, seconds, [recipe]))


def _gaps(phase: Phase, tried: set[Key]) -> list[Gap]:
    """The most wanted first: those that need no training, past the chosen model, then before it."""
    log, settings = phase.log, phase.settings
    baseline = min(log.cost(each) for each in log.recorded if each.entry.network == ORIGINAL)
    front, chosen = [each for each in log.front if log.cost(each) <= baseline], log.cost(log.chosen)
    resized, past, before, narrow = list[Gap](), list[Gap](), list[Gap](), list[Gap]()
    for slower, faster in pairwise(front):
        width, parent = math.log(log.cost(slower) / log.cost(faster)), _parent_near(phase, slower)
        cuts, middle = math.ceil(width / settings.front_saving) - 1, log.cost(faster) * math.exp(width / 2)
        if width <= settings.front_gap:
            if middle < chosen and width > 4 * settings.least_saving:
                narrow += _resizings(phase, faster, middle, width / 4) or [Gap("cut", parent, width / 2)]
        elif middle > chosen:  # a model here must beat the chosen one, so it is changed as little as will do
            resized += _resizings(phase, _smallest_passing(phase), middle, width / 4)
            lightest = max(width - settings.front_gap + settings.least_saving, 2 * settings.least_saving)
            before.append(Gap("cut", parent, min(lightest, settings.front_saving)))
        elif within := _parents_near(phase, middle, width / 2 - 2 * settings.least_saving):
            resized += _resizings(phase, faster, middle, width / 4)
            past.append(Gap("train", min(within, key=log.drop)))  # it is beaten, or too near the limit
        else:
            past.append(Gap("cut", parent, width / (cuts + 1), cuts))
    if math.log(chosen / log.cost(front[-1])) < settings.front_reach:
        past.insert(0, _further(phase, chosen))
    lacking = settings.front_models - len(log.front) - sum(gap.steps for gap in past + before)
    narrow.sort(key=lambda gap: (gap.steps, -gap.amount))
    return [*resized, *past, *before[:1], *[gap for gap in narrow if gap.key not in tried][: max(lacking, 0)]]


def _further(phase: Phase, chosen: float) -> Gap:
    """From the deepest cut. It may be off the front: timed too slow, or too near the limit to trust."""
    log, settings = phase.log, phase.settings
    deepest = max(each.saving for each in log.parents) - settings.least_saving / 2
    parent = min((each for each in log.parents if each.saving >= deepest), key=log.drop)
    missing = max(settings.front_reach - math.log(chosen / log.cost(parent)), settings.least_saving)
    hurried = not phase.affords(2 * missing / settings.front_saving, parent)
    longest = settings.front_gap - settings.least_saving if hurried else settings.front_saving
    cuts = math.ceil(missing / longest)
    return Gap(
        "cut", parent, max(missing / cuts + settings.least_saving / 2, 3 * settings.least_saving), cuts
    )


def _smallest_passing(phase: Phase) -> Outcome:
    log = phase.log
    passing = filter(log.passes, log.parents)
    return min(passing, key=lambda each: (each.entry.parameters, log.drop(each)), default=log.parents[0])


def _resizings(phase: Phase, start: Outcome, cost: float, within: float) -> list[Gap]:
    """On the input that costs about that much, if there is one."""
    wanted = start.shrinkage - math.log(cost / phase.log.cost(start))
    nearest = min(phase.log.steps.ladder, key=lambda each: abs(each - wanted))
    return [Gap("resize", start, nearest, 0)] * (
        abs(nearest - wanted) < within and nearest != start.shrinkage
    )


def _parents_near(phase: Phase, cost: float, within: float) -> list[Outcome]:
    return [each for each in phase.log.parents if abs(math.log(phase.log.cost(each) / cost)) <= within]


def _parent_near(phase: Phase, slower: Outcome) -> Outcome:
    """The most accurate that costs about as much. A model may be on the front only for its parameters."""
    log = phase.log
    near = _parents_near(phase, log.cost(slower), phase.settings.least_saving / 2)
    return min(near, key=log.drop, default=log.parents[0])
