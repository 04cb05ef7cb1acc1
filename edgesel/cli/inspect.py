"""`edgesel inspect`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from edgesel.cli import options

if TYPE_CHECKING:
    from rich.console import RenderableType

    from edgesel.api.inspection import Inspection

SLOWEST = 10
TOLERATED_ERROR = 0.2


@click.command("inspect")
@click.argument("model")
@options.model
@options.target
@options.as_json
def command(as_json: bool, **settings: Any) -> None:
    """Show what can be pruned in MODEL, and where its time goes.

    It lists the channel groups, what is frozen and why, and the residual branches. It needs no data.
    """
    from edgesel.cli.terminal import console, showing_progress

    with showing_progress():
        from edgesel.api.inspection import inspect

        found = inspect(**settings)
    if as_json:
        click.echo(found.model_dump_json())
        return
    screen = console()
    for part in _parts(found):
        screen.print(part)


def _table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[RenderableType]:
    """A title that ends in > heads a column of numbers."""
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for title in titles:
        justify: Any = "right" if title.endswith(">") else "left"
        table.add_column(title.removesuffix(">"), justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*row)
    if rows:
        yield from (table, "")


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:2]) + (f" and {len(names) - 2} more" if len(names) > 2 else "")


def _parts(found: Inspection) -> Iterator[RenderableType]:
    def time(ms: float) -> tuple[str, str]:
        return f"{ms:.3g}", f"{ms / found.predicted_latency_ms:.1%}"

    free = [group for group in found.groups if not group.frozen]
    yield from _table(
        ("group", "channels>", "tied to"), [(g.name, str(g.channels), _some(g.layers[1:])) for g in free]
    )
    yield from _table(
        ("frozen group", "channels>", "why"),
        [(group.name, str(group.channels), group.frozen) for group in found.groups if group.frozen],
    )
    yield from _table(
        ("residual branch", "layers>", "parameters>", "predicted ms>", "of the time>"),
        [(b.name, str(len(b.layers)), f"{b.parameters:,}", *time(b.predicted_ms)) for b in found.branches],
    )
    layers = sorted(found.layers, key=lambda layer: -layer.predicted_ms)
    rows = [(x.name, str(x.width), f"{x.parameters:,}", *time(x.predicted_ms)) for x in layers[:SLOWEST]]
    if rest := layers[SLOWEST:]:
        total = f"{sum(x.parameters for x in rest):,}", *time(sum(x.predicted_ms for x in rest))
        rows.append((f"the other {len(rest)}", "", *total))
    between = max(0, found.predicted_latency_ms - sum(layer.predicted_ms for layer in layers))
    rows.append(("between layers", "", "", *time(between)))
    yield from _table(("slowest layer", "width>", "parameters>", "predicted ms>", "of the time>"), rows)
    inputs = ", ".join("x".join(map(str, shape)) for shape in found.inputs)
    yield f"{found.model}: {found.parameters:,} parameters, input {inputs}."
    yield f"It takes {found.latency_ms:.3g} ms in fp32 on {found.device}."
    if found.prediction_error > TOLERATED_ERROR:
        yield (
            f"The predicted times are rough: they miss one timing probe by {found.prediction_error:.0%}. "
            "If the target was busy, rerun when it is idle."
        )
    yield (
        f"{len(free)} of its {len(found.groups)} groups can shrink. They reach "
        f"{found.prunable_parameter_share:.1%} of the parameters and "
        f"{found.prunable_time_share:.1%} of the layers' predicted time."
    )
