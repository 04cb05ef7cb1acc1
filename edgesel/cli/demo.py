"""`edgesel demo`."""

from typing import Any

import click

from edgesel.cli import options


@click.command("demo")
@click.option("--budget", default="45s", metavar="TIME", help="Wall time for the search.")
@options.output("The run folder.  [default: a new one under runs/]")
@options.as_json
def command(as_json: bool, **settings: Any) -> None:
    """Train, search, export and benchmark a small CNN, offline, in about a minute."""
    from edgesel.cli.bench_table import show_benchmark
    from edgesel.cli.results import show_result
    from edgesel.cli.terminal import showing_progress

    with showing_progress():
        from edgesel.api.demonstration import demo

        result = demo(**settings)
    if as_json:
        click.echo(result.model_dump_json())
        return
    show_result(result.search, as_json=False)
    click.echo("\nThe demo has exported that model and the original, and timed both:\n")
    show_benchmark(result.benchmark)
    click.echo("\nFor your own model: edgesel search timm:resnet18 --weights best.pt --data photos/")
