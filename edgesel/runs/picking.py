"""Which of a run's models the user means."""

from dataclasses import replace

from edgesel.core.errors import InputError
from edgesel.runs.choosing import choose, cost, most_accurate
from edgesel.runs.constraint import Constraint, check_points
from edgesel.runs.findings import accuracy_of
from edgesel.runs.folder import Run
from edgesel.runs.records import Entry

RUINED = 10.0  # points past the run's limit


def constraint_for(run: Run, max_drop: float | None, max_class_drop: float | None) -> Constraint:
    """The run's own, with any limit that is given in its place."""
    check_points("--max-drop", max_drop)
    check_points("--max-class-drop", max_class_drop)
    constraint = run.constraint if max_drop is None else replace(run.constraint, max_drop=max_drop)
    return constraint if max_class_drop is None else replace(constraint, given_class_drop=max_class_drop)


def pick_entry(
    run: Run,
    pick: str | None = None,
    max_drop: float | None = None,
    max_class_drop: float | None = None,
    max_latency: float | None = None,
    max_parameters: float | None = None,
) -> Entry:
    """With a limit on accuracy, the fastest that meets every limit; without, the most accurate."""
    limited = any(limit is not None for limit in (max_drop, max_class_drop, max_latency, max_parameters))
    if pick is not None:
        if limited:
            raise InputError("--pick names one model. Leave out the --max options, or leave out --pick.")
        if pick not in run.entries:
            raise InputError(
                f"{run.path} has no model {pick!r}. Its front has: {', '.join(e.id for e in run.front)}."
            )
        return run.entries[pick]
    if not limited:
        return run.chosen
    constraint = constraint_for(run, max_drop, max_class_drop)
    entries = [
        entry
        for entry in run.entries.values()
        if not entry.wrong_on_target
        and (max_latency is None or cost(entry, "latency")[0] <= max_latency)
        and (max_parameters is None or entry.parameters <= max_parameters)
    ]
    if max_drop is None and max_class_drop is None:
        found = _most_accurate(run, entries)
    else:
        found = choose(entries, replace(constraint, max_latency=None), run.minimize)
    if not found:
        fastest, smallest = (
            min(cost(e, what)[0] for e in run.entries.values()) for what in ("latency", "parameters")
        )
        raise InputError(
            f"No model in {run.path} meets those limits. Its fastest takes {fastest:.3g} ms, and its "
            f"smallest has {smallest:,} parameters. Loosen a limit, or search with a larger --max-drop."
        )
    return found


def _most_accurate(run: Run, entries: list[Entry]) -> Entry | None:
    constraint = run.constraint
    best = most_accurate(list(filter(constraint.allows, entries)) or entries, constraint)
    if best and constraint.drop_of(best) > constraint.max_drop + constraint.gain + RUINED:
        raise InputError(
            f"The best model within those limits, {best.id}, is far past the run's limit on accuracy. "
            f"{' '.join(accuracy_of(run, best))} Loosen a limit, or take it anyway with --pick {best.id}."
        )
    return best
