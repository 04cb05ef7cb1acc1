"""Where each candidate sits on the charts of the front. Places are in percent, so charts fit any width."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from edgesel.runs.folder import Run
from edgesel.runs.records import ORIGINAL, Entry

MARGIN, MOST_TICKS = 0.1, 6
FAR_BELOW = (
    4.0  # points under the limit; worse models sit on the chart's floor, or they would flatten the rest
)


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    log: bool

    @classmethod
    def around(cls, title: str, values: Sequence[float], log: bool) -> Axis:
        low, high = (math.log(end) if log else end for end in (min(values), max(values)))
        room = max(MARGIN * (high - low), 0.1)
        low, high = (math.exp(end) if log else end for end in (low - room, high + room))
        return cls(title, low, high, log)

    def at(self, value: float) -> float:
        low, high, value = (math.log(x) if self.log else x for x in (self.low, self.high, value))
        return round(min(max(100 * (value - low) / (high - low), 0), 100), 2)

    @property
    def ticks(self) -> list[float]:
        if self.log and self.high > 6 * self.low:
            powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)))
            for leads in ((1, 2, 5), (1, 3), (1,)):
                ticks = [x for p in powers for lead in leads if self.low <= (x := lead * 10**p) <= self.high]
                if len(ticks) <= MOST_TICKS:
                    break
            return ticks
        least = (self.high - self.low) / MOST_TICKS
        step = next(x for lead in (1, 2, 5, 10) if (x := lead * 10 ** math.floor(math.log10(least))) >= least)
        return [step * n for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


@dataclass(frozen=True)
class Chart:
    name: str
    x: Axis
    y: Axis
    points: list[tuple[Entry, float, float]]
    steps: list[tuple[float, float]]  # the line through the candidates that none beats on these two axes


def charts(run: Run) -> list[Chart]:
    """The score against latency and against parameters; without data, those two against each other."""
    entries = [entry for entry in run.entries.values() if entry.best_known_ms]
    if not entries:
        return []
    predicted = any(entry.latency_ms is None for entry in entries)
    costs: dict[str, tuple[str, Callable[[Entry], float]]] = {
        "Latency": (f"{'predicted ' * predicted}latency, ms", lambda entry: entry.best_known_ms or 0),
        "Parameters": ("parameters", lambda entry: max(entry.parameters, 1)),
    }
    scored = all(entry.val_accuracy is not None for entry in entries) and ORIGINAL in run.entries
    title, height = (
        (f"{run.manifest.metric} on val, %", lambda entry: entry.val_accuracy or 0)
        if scored
        else costs.pop("Parameters")
    )
    heights = [*map(height, entries)]
    if scored:
        top = height(run.entries[ORIGINAL])
        heights += [top - drop for entry in entries for drop in entry.val_drop_interval or ()]
    if scored and (lowest := lowest_allowed(run)) is not None:
        heights = [
            max(value, lowest - max(FAR_BELOW, run.constraint.max_drop)) for value in (*heights, lowest)
        ]
    y, front, found = Axis.around(title, heights, log=not scored), run.front, []
    for name, (title, cost) in costs.items():
        x = Axis.around(f"{title} (log scale)", [*map(cost, entries)], log=True)
        points = [(entry, x.at(cost(entry)), y.at(height(entry))) for entry in entries]
        steps: list[tuple[float, float]] = []
        for entry, across, up in sorted(points, key=lambda point: (point[1], -point[2])):
            if scored and entry in front and (not steps or up > steps[-1][1]):
                steps += [(across, steps[-1][1] if steps else up), (across, up)]
        found.append(Chart(name, x, y, points, steps))
    return found


def lowest_allowed(run: Run) -> float | None:
    score = run.entries[ORIGINAL].val_accuracy if ORIGINAL in run.entries else None
    return (
        score - run.constraint.max_drop
        if score is not None and math.isfinite(run.constraint.max_drop)
        else None
    )
