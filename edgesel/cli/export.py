"""`edgesel export`."""

import shlex
from typing import Any

import click

from edgesel.cli import limits, options


@click.command("export")
@click.argument("run", required=False)
@click.option("--onnx", is_flag=True, help="Write an ONNX file (the default).")
@click.option("--torch", is_flag=True, help="Write a network that edgesel.load opens as a module.")
@click.option("--pick", metavar="ID", help="A model of the front by its id; `original` is the unpruned one.")
@click.option("--max-drop", type=float, metavar="POINTS", help="The fastest model that loses at most this.")
@limits.max_class_drop
@click.option("--max-latency", type=float, metavar="MS", help="The most accurate model at least this fast.")
@click.option("--max-parameters", type=float, metavar="N", help="The most accurate model at most this large.")
@click.option("--target", help="Check for pi4, pi5, jetson-nano, jetson-orin or ssh://[user@]host[:port].")
@click.option("--dynamic-batch", is_flag=True, help="Accept any batch size, not only 1.")
@click.option(
    "--input",
    default="float",
    metavar="float|rgb|bgr",
    help="rgb and bgr take uint8 NHWC, and normalise inside the file.",
)
@options.output("The file to write.  [default: model.onnx, or model.safetensors]")
@options.as_json
def command(as_json: bool, **settings: Any) -> None:
    """Write a run's chosen model, or another from its front.

    RUN is a run folder (the latest by default), or a file from `export --torch` or edgesel.save.
    """
    from edgesel.api.exporting import export
    from edgesel.cli.terminal import showing_progress

    with showing_progress():
        result = export(**settings)
    if as_json:
        click.echo(result.model_dump_json())
        return
    facts = [result.precision]
    if entry := result.model:
        facts = [entry.id, f"{entry.parameters:,} parameters", *facts]
        facts += [f"input {entry.input_described}"] if entry.input_size else []
    facts += [f"takes uint8 {result.input.upper()}"] if result.input != "float" else []
    facts += [f"opset {result.opset}"] if result.opset else []
    click.echo(f"Wrote {result.path}: {', '.join(facts)}.")
    click.echo("\n".join(result.accuracy + result.doubts))
    if result.opset:
        click.echo(f"Next: {shlex.join(['edgesel', 'bench', str(result.path)])}")
    else:
        click.echo(f"Next, in Python: edgesel.load({str(result.path)!r})")
