"""Ctrl-C stays Ctrl-C, whatever a library makes of it."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def interruptible() -> Iterator[None]:
    """Raises the KeyboardInterrupt behind an error: PyTorch's clean-up can fail on the way out of one."""
    try:
        yield
    except Exception as error:
        chain: list[BaseException] = [error]
        for link in chain:
            if isinstance(link, KeyboardInterrupt):
                raise link from None
            chain += [cause for cause in (link.__cause__, link.__context__) if cause and cause not in chain]
        raise
