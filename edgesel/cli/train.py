"""`edgesel train`."""

import shlex
from typing import Any

import click

from edgesel.cli import options


@click.command("train")
@click.argument("model")
@options.data(required=True)
@options.output("The file to write.  [default: a new one under runs/]")
@click.option("--epochs", type=int, help="At most this many.  [default: 5 to fine-tune, 40 from scratch]")
@click.option("--lr", type=float, help="Peak learning rate.  [default: 0.001, or 0.003 from scratch]")
@click.option("--batch-size", type=int, help="Images in a step.  [default: 16, or 32 from scratch]")
@click.option("--patience", type=int, help="Stop after this many epochs without a gain on val.")
@click.option("--augment", metavar="none|shift|flip", help="flip also shifts.  [default: shift]")
@options.model
@click.option("--resume", is_flag=True, help="Carry on with an interrupted training.")
@options.seed
@options.device
@options.as_json
def command(as_json: bool, **settings: Any) -> None:
    """Train or fine-tune a classifier.

    MODEL gets a new head if DATA has another number of classes. Every other command takes the result.
    """
    from edgesel.api.fitting import train
    from edgesel.cli.terminal import showing_progress

    with showing_progress():
        result = train(**settings)
    if as_json:
        click.echo(result.model_dump_json())
        return
    test = "" if result.test_accuracy is None else f", {result.test_accuracy:.2f}% on test"
    click.echo(f"Wrote {result.model}: {result.val_accuracy:.2f}% on val{test}.")
    model = [settings["model"], "--weights", str(result.model)] if result.factory else [str(result.model)]
    click.echo(f"Next: {shlex.join(['edgesel', 'search', *model, '--data', settings['data']])}")
