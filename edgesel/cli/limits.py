"""The options that say what is measured, and how much of it may be lost."""

import click

task = click.option(
    "--task",
    metavar="NAME",
    help="classes, multilabel, regression, masks or outputs.  [default: from the labels]",
)
max_class_drop = click.option(
    "--max-class-drop",
    type=float,
    metavar="POINTS",
    help="What any one class may lose, beyond its sampling noise.  [default: 5 times --max-drop]",
)
