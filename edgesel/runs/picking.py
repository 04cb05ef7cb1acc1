"""Which of a run's models the user means."""

from edgesel.core.errors import InputError
from edgesel.runs.choosing import cost, within
from edgesel.runs.folder import Run
from edgesel.runs.records import Entry


def pick_entry(
    run: Run,
    pick: str | None = None,
    max_drop: float | None = None,
    max_latency: float | None = None,
    max_parameters: float | None = None,
) -> Entry:
    """With `max_drop`, the fastest that meets every limit; with only the other limits, the most accurate."""
    limited = (max_drop, max_latency, max_parameters) != (None, None, None)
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
    entries = [
        entry
        for entry in run.entries.values()
        if not entry.wrong_on_target
        and (max_drop is None or within(entry, max_drop))
        and (max_latency is None or cost(entry, "latency")[0] <= max_latency)
        and (max_parameters is None or entry.parameters <= max_parameters)
    ]
    if not entries:
        fastest, smallest = (
            min(cost(e, what)[0] for e in run.entries.values()) for what in ("latency", "parameters")
        )
        raise InputError(
            f"No model in {run.path} meets those limits. Its fastest takes {fastest:.3g} ms, and its "
            f"smallest has {smallest:,} parameters. Loosen a limit, or search with a larger --max-drop."
        )
    if max_drop is not None:
        return min(entries, key=lambda entry: cost(entry, run.manifest.options.get("minimize", "latency")))
    return min(entries, key=lambda entry: (entry.val_drop or 0, *cost(entry, "latency")))
