"""The closing table of `search` and `select`."""

import shlex
from collections.abc import Iterator

import click
from rich.table import Table

from edgesel.cli.terminal import console
from edgesel.runs.folder import REPORT, Result
from edgesel.runs.records import ORIGINAL, Entry

LOOSEN = "Allow a larger --max-drop or a longer --budget."


def show_result(result: Result, as_json: bool) -> None:
    if as_json:
        click.echo(result.model_dump_json())
        return
    table = Table("id", box=None, pad_edge=False)
    for title in ("input", "parameters", "ms", "speed-up", "val", "test"):
        table.add_column(title, justify="right", no_wrap=True)
    for entry in result.front:
        chosen = entry.id == result.chosen.id
        table.add_row(
            entry.id + " *" * chosen, *_cells(entry, result.original), style="bold" if chosen else None
        )
    screen = console()
    screen.print()
    screen.print(table)
    screen.print()
    for line in _summary(result):
        screen.print(line)


def _size(entry: Entry) -> str:
    return "{}x{}".format(*entry.input_size) if entry.input_size else "-"


def _cells(entry: Entry, original: Entry) -> list[str]:
    ms, speedup = entry.best_known_ms, entry.speedup_over(original)
    guess = "~" * (entry.latency_ms is None)
    scores = ("-" if score is None else f"{score:.2f}" for score in (entry.val_accuracy, entry.test_accuracy))
    return [
        _size(entry),
        f"{entry.parameters:,}",
        f"{guess}{ms:.3g}" if ms else "-",
        f"{guess}{speedup:.2f}x" if speedup else "-",
        *scores,
    ]


def _choice(result: Result) -> Iterator[str]:
    chosen, original = result.chosen, result.original
    speed = f"{_cells(chosen, original)[3]} (predicted)"
    if chosen.speedup and chosen.speedup_error:
        speed = f"{chosen.speedup:.2f} ± {chosen.speedup_error:.2f}x"
    share = f"{chosen.parameters / original.parameters:.1%} of its parameters"
    yield f"Chosen: {chosen.id}, in {chosen.precision}: {speed} the original's speed, with {share}."
    if result.max_latency:
        yield f"It is the most accurate model found that meets --max-latency {result.max_latency:g}."
    elif chosen.network == ORIGINAL:
        yield f"No pruned model beat it within the limit. {LOOSEN}"
    yield from result.accuracy
    if result.val_too_small:
        yield "The val split is too small to show a difference of one point. More images would settle it."
    if chosen.input_size != original.input_size:
        yield f"Its input is {_size(chosen)}, not {_size(original)}: resize images, or pass --keep-size."
    elif chosen.input_size:
        yield f"Its input is still {_size(chosen)}."
    if chosen.window:
        yield "It reads only the middle {}x{} of that. If the edges matter, leave out --crop.".format(
            *chosen.window
        )


def _summary(result: Result) -> Iterator[str]:
    chosen = result.chosen
    if chosen.id == ORIGINAL and result.max_latency:
        yield f"The original already meets --max-latency {result.max_latency:g}."
    elif chosen.id == ORIGINAL:
        yield f"Nothing beat the original within the limit. {LOOSEN}"
    else:
        yield from _choice(result)
    yield from result.doubts
    if chosen.latency_ms is None:
        yield "Latencies marked ~ are predictions. Measure on the board with `edgesel bundle model.onnx`."
    yield from (f"Timing was not clean: {problem}" for problem in chosen.problems)
    if (result.run / REPORT).exists():
        yield f"Report: {result.run / REPORT}"
    yield f"Next: {shlex.join(['edgesel', 'export', str(result.run), '--onnx'])}"
