"""`edgesel bundle`."""

import json
import shlex
from dataclasses import asdict
from typing import Any

import click

from edgesel.cli import options


@click.command("bundle")
@click.argument("sources", nargs=-1, required=True, metavar="FILE.onnx... | MODEL")
@options.output("The folder to write.  [default: bundle]")
@click.option("--threads", type=int, help="onnxruntime's threads.  [default: the board's cores]")
@options.model
@options.as_json
def command(sources: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Write a folder to run on a board with no network.

    ONNX files give the same benchmark as `bench`. A MODEL gives a latency profile for `search --target`.
    """
    from edgesel.api.bundling import bundle
    from edgesel.cli.terminal import showing_progress

    with showing_progress():
        made = bundle(*sources, **settings)
    if as_json:
        click.echo(json.dumps(asdict(made), default=str))
        return
    name = made.folder.resolve().name
    click.echo(f"Wrote {made.folder}. Copy it to the board and run:  python3 {shlex.quote(f'{name}/run.py')}")
    if made.is_profile:
        click.echo(f"Then bring back {name}/{made.results} and search with:  --target {made.results}")
