"""`edgesel report`."""

import json
from typing import Any

import click

from edgesel.cli import options


@click.command("report")
@click.argument("run", required=False)
@options.output("The page to write.  [default: report.html in the run folder]")
@options.as_json
def command(as_json: bool, **settings: Any) -> None:
    """Write a run as one offline HTML page.

    RUN is a run folder, finished or not (the latest by default).
    """
    from edgesel.api.reporting import write_report

    path = write_report(**settings)
    click.echo(json.dumps({"path": str(path)}) if as_json else f"Wrote {path}. Open it in a browser.")
