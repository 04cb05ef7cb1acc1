"""`edgesel select`."""

from typing import Any

import click

from edgesel.cli import limits, options


@click.command("select")
@click.argument("model")
@click.option("--method", required=True, metavar="NAME", help="klds, ga, sfs, saliency, magnitude or random.")
@click.option("--remove", required=True, metavar="25%", help="The share of each group's channels to remove.")
@click.option("--layers", metavar="PATTERN,...", help="Only these layers' groups, such as 'conv*'.")
@options.data(required=False)
@click.option("--repair", is_flag=True, help="Refit each layer to the channels that are left.")
@click.option("--retrain", default=0, metavar="EPOCHS", help="Train afterwards, at a low rate.")
@click.option("--lr", type=float, help="The peak rate for --retrain.  [default: 0.0003]")
@limits.task
@options.metric
@options.model
@options.target
@options.output("The run folder.  [default: a new one under runs/]")
@options.seed
@options.device
@options.as_json
def command(as_json: bool, **settings: Any) -> None:
    """Remove a fixed share of MODEL's filters, chosen by one method.

    magnitude and random need no data.
    """
    from edgesel.cli.results import show_result
    from edgesel.cli.terminal import showing_progress

    with showing_progress():
        from edgesel.api.selection import select

        result = select(**settings)
    show_result(result, as_json)
