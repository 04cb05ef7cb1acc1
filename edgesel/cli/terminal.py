"""Progress on stderr, results on stdout."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, Task, TextColumn
from rich.text import Text

from edgesel.core import progress


def console(*, stderr: bool = False) -> Console:
    """Markup is off, so that brackets in users' names stay text."""
    screen = Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not screen.is_terminal:
        screen.width = 160
    return screen


class TimeLeft(ProgressColumn):
    def render(self, task: Task) -> Text:
        seconds = task.remaining if task.fields["timed"] else task.time_remaining
        return Text("" if seconds is None else "{}:{:02} left".format(*divmod(max(0, round(seconds)), 60)))


class Bars(Progress):
    def get_renderables(self) -> Iterator:
        for task in self.tasks:
            if task.fields["timed"]:
                task.completed = time.monotonic() - task.fields["began"]
        yield from super().get_renderables()


class Screen(progress.Listener):
    def __init__(self, bars: Bars) -> None:
        self.bars = bars

    def note(self, text: str) -> None:
        self.bars.console.print(text)

    def status(self, text: str) -> None:
        if self.bars.task_ids:
            self.bars.update(self.bars.task_ids[-1], status=text)

    @contextmanager
    def stage(self, title: str, total: float, timed: bool) -> Iterator[Callable[[float], None]]:
        task = self.bars.add_task(title, total=total, timed=timed, began=time.monotonic(), status="")
        try:
            yield lambda amount: self.bars.advance(task, amount)
        finally:
            self.bars.remove_task(task)


@contextmanager
def showing_progress() -> Iterator[None]:
    screen = console(stderr=True)
    title, status = (
        TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[status]}")
    )
    # A slow refresh, because drawing competes with the models being timed.
    bars = Bars(
        *(title, BarColumn(20), TimeLeft(), status),
        console=screen,
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
        disable=not screen.is_terminal,
    )
    with bars, progress.listening(Screen(bars)):
        yield
