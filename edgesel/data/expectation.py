"""What the model and the options say about the labels, before any is read."""

from dataclasses import dataclass

from edgesel.core.task_names import TaskName

WITHOUT_LABELS = (
    "To judge models another way, pass your own --metric (metric= in Python), "
    'or --task outputs (task="outputs") to hold the outputs themselves.'
)


@dataclass(frozen=True)
class Expectation:
    names: list[str] | None = None  # the model's, for its classes or outputs
    width: int | None = None  # of the model's first output
    task: TaskName | None = None
    own_metric: bool = False
    may_detect: bool = False  # its first output has the shape of a detector's

    @property
    def needs_labels(self) -> bool:
        """Whether edgesel's own measure would use the labels, so that it has to understand them."""
        return not self.own_metric and self.task != "outputs"

    @property
    def drops_labels(self) -> bool:
        return self.task == "outputs" and not self.own_metric
