"""Failures that a user can act on. Each message names the cause and the cure."""


class EdgeselError(Exception):
    """The job could not be done."""

    exit_code = 1


class InputError(EdgeselError):
    """An option, a file or a model is not usable as given."""

    exit_code = 2


class TargetError(EdgeselError):
    """The device that times the models failed or was lost."""


def gist(error: BaseException) -> str:
    """One line of a library's error, to quote in our own."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__
