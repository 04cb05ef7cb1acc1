"""Short recoveries that pick one child to go on with."""

from edgesel.recovery.distillation import RECIPES
from edgesel.searching.phase import Phase
from edgesel.searching.steps import Cut, Outcome


def best_trial(phase: Phase, parent: Outcome, saving: float, resize: bool = True) -> Outcome | None:
    """The predicted best meets rivals: other kinds of cut, and in every other round another recipe."""
    log, settings = phase.log, phase.settings
    contests = [line for line in log.taken("cut") if len(line.outcomes) > 1]
    spent = sum(len(line.outcomes) - 1 for line in contests) * (phase.trial_seconds + log.overhead(parent))
    spare = max(
        log.steps.workers - 1,
        2 * (spent < settings.rivals_share * phase.budget and phase.affords(10, parent)),
    )
    recipes = [parent.recipe]
    if spare > 2 or (spare == 2 and len(contests) % 2):
        bolder = parent.recipe <= settings.least_recipe or (
            parent.recipe < len(RECIPES) - 1 and len(contests) % 4 < 2
        )
        recipes.append(parent.recipe + (1 if bolder else -1))
    sensitivity = 0 if parent.retrained else settings.sensitivity_share * phase.left
    rivals = spare - len(recipes) + 1
    children = log.cut(parent, Cut(saving, phase.trial_seconds, recipes, rivals, resize, False, sensitivity))

    def price(child: Outcome) -> float:
        """Loss added for the saving, since one may have gone further. Another recipe must win clearly."""
        added = child.loss * (1 if child.recipe == parent.recipe else settings.clearly) - parent.loss
        added *= settings.resizing_handicap if added > 0 and child.shrinkage > parent.shrinkage else 1
        return added / max(child.saving - parent.saving, 1e-3) if added > 0 else added

    return min(children, key=price, default=None)
