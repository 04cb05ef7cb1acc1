"""What is known of a model's accuracy, in words: for the closing text, `export` and the report."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from edgesel.core.breakdown import Breakdown, Part
from edgesel.runs.constraint import ROUNDING, Constraint
from edgesel.runs.records import ORIGINAL, Entry

if TYPE_CHECKING:
    from edgesel.runs.folder import Run

MOST_NAMED = 8


def accuracy_of(run: Run, entry: Entry) -> list[str]:
    """Its score on each split, with the worst class and output there."""
    lines = []
    for split in ("val", "test"):
        if (score := getattr(entry, f"{split}_accuracy")) is None:
            continue
        drop, interval = (
            getattr(entry, f"{split}_drop") or 0,
            getattr(entry, f"{split}_drop_interval") or (0, 0),
        )
        images = f"{run.manifest.examples.get(split, 0):,} images"
        if entry.id == ORIGINAL:
            lines.append(f"It scores {score:.2f} in {run.manifest.metric} on {split} ({images}).")
            continue
        sign, verb = (-1, "gains") if drop < 0 else (1, "loses")
        low, high = sorted(sign * end for end in interval)
        spread = f"95% interval {low:.2f} to {high:.2f}, " if low < high else ""
        lines.append(
            f"It {verb} {abs(drop):.2f} points of {run.manifest.metric} on {split}, "
            f"and scores {score:.2f} ({spread}{images})."
        )
        parts = getattr(entry, f"{split}_breakdown") or Breakdown()
        if part := parts.companion:
            lines.append(f"Its {part.measure} on {split} is {part.after:.2f}, from {part.before:.2f}.")
        kind = {"multilabel": "label", "regression": "target", "outputs": "channel"}.get(
            run.manifest.task or "", "class"
        )
        named = {f"worst {kind}": parts.worst_class, "worst other output": parts.worst_output}
        lines += [f"Its {what} on {split} is {_change(part)}." for what, part in named.items() if part]
    return lines or ["Its accuracy was not measured: the run had no data."]


def _change(part: Part) -> str:
    scores = f"{part.before:.1f} before and {part.after:.1f} after"
    return f"{part.name}: {part.measure} {scores}, on {part.images:,} images"


def doubts_about(run: Run, entry: Entry, constraint: Constraint | None = None) -> list[str]:
    """Reasons to expect less than the limit promises."""
    constraint = constraint or run.constraint
    lines = []
    if run.manifest.command == "search":
        if objection := constraint.objection(entry):
            lines.append(f"It does not meet the run's limit on val: {objection}.")
        if not constraint.fast_enough(entry):
            limit = f"--max-latency {constraint.max_latency:g}"
            lines.append(f"It takes {entry.best_known_ms:.3g} ms, so it does not meet {limit}.")
        lines += [*_on_test(entry, constraint), *_scarce(run)]
    if gainers := list(filter(run.constraint.gained_suspiciously, run.entries.values())):
        best = min(gainers, key=lambda each: each.val_drop or 0)
        lines.append(
            f"{best.id} gains {-(best.val_drop or 0):.2f} points on the original, far beyond noise. "
            "Likely causes: the original expects other preprocessing (--size, --mean, --std, --bgr), val has "
            "near-copies of train images, or the original was trained on other data or too briefly. "
            "The gain was not spent on deeper cuts."
        )
    return lines


def _on_test(entry: Entry, constraint: Constraint) -> Iterator[str]:
    if entry.test_drop is None:
        return
    parts = entry.test_breakdown or Breakdown()
    losses = constraint.losses(
        entry.test_drop, 0, parts.model_copy(update={"riskiest_class": parts.worst_class})
    )
    over = [loss for loss in losses if loss.measured > loss.limit + ROUNDING]
    if over:
        said = "; ".join(
            f"{loss.measured:.2f} points for {loss.what}, against {loss.limit:g}" for loss in over
        )
        cure = "For a safer model, export with a smaller --max-drop."
        yield f"Test shows more loss than the limit: {said}. {cure}"


def _scarce(run: Run) -> Iterator[str]:
    if not (scarce := run.manifest.scarce_classes):
        return
    named = ", ".join(f"{each.name} ({each.val_images})" for each in scarce[:MOST_NAMED])
    rest = f" and {len(scarce) - MOST_NAMED:,} more" * (len(scarce) > MOST_NAMED)
    withheld = sum(each.train_images for each in scarce)
    also = f"{withheld:,} of their train images were kept out of recovery and checked too. " * bool(withheld)
    yield f"Too few val images to judge alone: {named}{rest}. {also}More images of them would settle it."
