"""`edgesel search`."""

from typing import Any

import click

from edgesel.cli import limits, options
from edgesel.core import clock


@click.command("search")
@click.argument("model")
@options.data(required=True)
@click.option(
    "--max-drop",
    type=float,
    metavar="POINTS",
    help="Accuracy that may be lost.  [default: 1, or no limit with --max-latency]",
)
@limits.max_class_drop
@click.option("--max-latency", type=float, metavar="MS", help="Find the most accurate model this fast.")
@click.option(
    "--budget", default="10m", metavar="TIME", help="Wall time for the whole command: 90s, 10m, 2h."
)
@click.option("--minimize", default="latency", metavar="latency|parameters", help="What to have least of.")
@options.target
@click.option("--precision", default="auto", metavar="auto|fp32|int8|fp16", help="fp16 needs TensorRT.")
@click.option("--keep-size", is_flag=True, help="Do not shrink the input.")
@click.option("--crop", is_flag=True, help="Allow a model that ignores the margins of its input.")
@click.option(
    "--rank", default="auto", metavar="auto|klds|saliency|magnitude", help="What orders the channels."
)
@limits.task
@options.metric
@options.model
@options.output("The run folder.  [default: a new one under runs/]")
@click.option("--resume", is_flag=True, help="Go on with the run in -o, or the latest, for another --budget.")
@options.seed
@options.device
@click.option(
    "--scheduler", metavar="ADDRESS", help="Recover and score on this Dask cluster: tcp://HOST:PORT."
)
@options.as_json
def command(as_json: bool, **settings: Any) -> None:
    """Find the fastest pruned MODEL within --max-drop, or the most accurate within --max-latency.

    MODEL is timm:NAME, torchvision:NAME, FILE.py:FACTORY, package.module:FACTORY, or what `train` wrote.
    """
    began = clock.now()
    from edgesel.cli.results import show_result
    from edgesel.cli.terminal import showing_progress

    with showing_progress():
        from edgesel.api.searching import search

        result = search(**settings, began=began)
    show_result(result, as_json)
