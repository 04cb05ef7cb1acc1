"""`edgesel bench`."""

from typing import Any

import click

from edgesel.cli import limits, options


@click.command("bench")
@click.argument("files", nargs=-1, required=True, metavar="FILE.onnx...")
@click.option("--target", default="cpu", help="cpu, cuda, tensorrt or ssh://[user@]host[:port].")
@click.option(
    "--threads", metavar="N[,N...]", help="Threads; several make a sweep.  [default: the target's cores]"
)
@options.data(required=False)
@limits.task
@click.option("--seconds", default="2", metavar="TIME", help="How long to time each file.")
@click.option("--sustained", metavar="TIME", help="Then run each file alone for this long, such as 5m.")
@click.option("--size", metavar="N|HxW", help="The input size for files that leave it open.")
@click.option(
    "--frame", metavar="WIDTHxHEIGHT", help="Also time a camera's frame, from resizing to its answer."
)
@options.seed
@options.as_json
def command(files: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Time ONNX files side by side; with --data, score them too.

    Each file is compared with the first.
    """
    from edgesel.api.benchmarking import bench
    from edgesel.cli.bench_table import show_benchmark
    from edgesel.cli.terminal import showing_progress

    with showing_progress():
        benchmark = bench(files, **settings)
    if as_json:
        click.echo(benchmark.model_dump_json())
    else:
        show_benchmark(benchmark)
