"""Whether a timing's rounds agree well enough to be trusted."""

from statistics import median

from edgesel.targets.device import Timing

TOLERATED = 0.1


def ends(timing: Timing) -> tuple[float, float]:
    """The latency over the first and the last fifth of the run."""
    count = max(1, len(timing.rounds_ms) // 5)
    return median(timing.rounds_ms[:count]), median(timing.rounds_ms[-count:])


def unsteadiness(timing: Timing, run: str = "run") -> list[str]:
    first, last = ends(timing)
    if last > first * (1 + TOLERATED):
        rise = last / first - 1
        return [f"Latency rose {rise:.0%} during the {run}. The target may be hot or busy; let it rest."]
    middle = median(timing.rounds_ms)
    spread = 1.4826 * median(abs(each - middle) for each in timing.rounds_ms) / middle
    if spread > TOLERATED:
        return [f"Rounds of the {run} differ by {spread:.0%}. Stop other programs on the target and rerun."]
    return []
