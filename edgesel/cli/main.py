"""The `edgesel` command."""

from importlib import import_module
from typing import Any

import click

from edgesel.core.errors import EdgeselError
from edgesel.core.interrupts import interruptible

COMMANDS = ("demo", "search", "export", "bench", "report", "inspect", "select", "train", "bundle")
INTERRUPTED = 130


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"edgesel.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with interruptible():
                return super().invoke(ctx)
        except EdgeselError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(error.exit_code)
        except KeyboardInterrupt as interrupt:
            click.echo(" ".join(["Interrupted.", *getattr(interrupt, "__notes__", [])]), err=True)
            ctx.exit(INTERRUPTED)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="edgesel")
def main() -> None:
    """Prune a PyTorch CNN into the fastest ONNX model that keeps its accuracy."""
