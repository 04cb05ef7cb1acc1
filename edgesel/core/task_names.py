"""What a model's outputs can mean, as `--task` spells it."""

from typing import Literal, cast, get_args

from edgesel.core.errors import InputError

TaskName = Literal["classes", "multilabel", "regression", "masks", "boxes", "outputs"]


def parse_task(task: str | None) -> TaskName | None:
    if task is not None and task not in get_args(TaskName):
        raise InputError(f"--task {task} is unknown. Choose from {', '.join(get_args(TaskName))}.")
    return cast(TaskName | None, task)
