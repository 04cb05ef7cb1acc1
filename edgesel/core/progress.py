"""Progress events. The library emits them, and whoever listens decides how they look."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Listener:
    """Ignores every event; the command line subclasses it."""

    def note(self, text: str) -> None:
        """A line worth keeping on the screen."""

    def status(self, text: str) -> None:
        """What is going on right now, within the current stage."""

    @contextmanager
    def stage(self, title: str, total: float, timed: bool) -> Iterator[Callable[[float], None]]:
        yield lambda amount: None


_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def _current() -> Listener:
    return _listener.get() or Listener()


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def note(text: str) -> None:
    _current().note(text)


def status(text: str) -> None:
    _current().status(text)


@contextmanager
def stage(title: str, total: float, *, timed: bool = False) -> Iterator[Callable[[float], None]]:
    """Yields `advance(amount)`. A timed stage lasts `total` seconds and advances by itself."""
    with _current().stage(title, total, timed) as advance:
        yield advance
