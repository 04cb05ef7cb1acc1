"""A benchmark on the screen."""

from collections.abc import Callable, Iterator

from rich.table import Table

from edgesel.api.benchmarking import Benchmark, Row
from edgesel.cli.terminal import console
from edgesel.targets.runner import verdict
from edgesel.targets.steadiness import ends


def figure(value: float | None, unit: str = "") -> str:
    if value is None:
        return ""
    return f"{value:.0f}{unit}" if value >= 99.95 else f"{value:#.3g}{unit}"


def table(benchmark: Benchmark, sweep: bool) -> Table:
    columns: dict[str, Callable[[Row], str]] = {
        "threads": lambda row: str(row.threads) if sweep else "",
        "median ms": lambda row: figure(row.median_ms),
        "p90": lambda row: figure(row.p90_ms),
        "p99": lambda row: figure(row.p99_ms),
        "load ms": lambda row: figure(row.load_ms),
        "peak MB": lambda row: figure(row.peak_memory_mb),
        "watts": lambda row: figure(row.watts),
        "mJ": lambda row: figure(row.energy_mj),
        f"{benchmark.split} {benchmark.metric}": lambda row: (
            f"{row.accuracy:.2f}" if benchmark.metric else ""
        ),
    }
    shown = {title: cell for title, cell in columns.items() if any(map(cell, benchmark.models))}
    grid = Table(box=None, pad_edge=False)
    grid.add_column("file", overflow="fold")
    for title in shown:
        grid.add_column(title, justify="right", no_wrap=True)
    for row in benchmark.models:
        grid.add_row(row.file + " *" * bool(row.problems), *(cell(row) for cell in shown.values()))
    return grid


def findings(benchmark: Benchmark, sweep: bool) -> Iterator[str]:
    first = benchmark.models[0].file
    for row in benchmark.models:
        name = f"{row.file}, threads {row.threads}" if sweep else row.file
        if row.speedup_error is not None:
            found = verdict(row.speedup, row.speedup_error)
            yield f"{name}: {found} {'than' if found[0].isdigit() else 'from'} {first}"
        if (frame := row.frame) and benchmark.frame:
            size = "x".join(map(str, benchmark.frame))
            yield (
                f"{name}, from a {size} frame: {figure(frame.total_ms, ' ms')} "
                f"(prepare {frame.prepare_ms:.2f}, model {frame.model_ms:.2f}, decode {frame.decode_ms:.2f})"
            )
        if row.sustained:
            start, end = (figure(value, " ms") for value in ends(row.sustained))
            heat = figure(row.sustained.temperature_c, " C")
            yield f"{name}, sustained: {start} at first, {end} at the end" + (
                f", up to {heat}" if heat else ""
            )
        yield from (f"* Not clean, {name}: {problem}" for problem in row.problems)
    if any(row.frame and not row.frame.opencv for row in benchmark.models):
        yield "The target has no OpenCV, which prepares frames faster. Install opencv-python-headless there."


def show_benchmark(benchmark: Benchmark) -> None:
    screen, sweep = console(), len({row.threads for row in benchmark.models}) > 1
    device = benchmark.device.hardware_and_runtime if sweep else str(benchmark.device)
    heat = max((row.temperature_c for row in benchmark.models if row.temperature_c), default=None)
    screen.print(device + (f", up to {figure(heat, ' C')}" if heat else ""))
    screen.print(table(benchmark, sweep))
    for line in findings(benchmark, sweep):
        screen.print(line)
