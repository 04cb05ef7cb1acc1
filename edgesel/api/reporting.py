"""`report`: a run as one offline HTML page. It needs neither PyTorch, the model nor the data."""

import os
from pathlib import Path

from edgesel.core import progress
from edgesel.core.errors import EdgeselError, InputError
from edgesel.core.files import refuse_to_overwrite, write_atomically
from edgesel.report.page import render
from edgesel.runs.folder import REPORT, Run, open_run


def write_report(
    run: str | os.PathLike[str] | None = None,
    output: str | os.PathLike[str] | None = None,
    *,
    force: bool = False,
) -> Path:
    """The page goes to `output`, or else replaces the run's own report.html."""
    opened = open_run(run)
    path = Path(output).expanduser() if output else opened.path / REPORT
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file with -o, such as {path / REPORT}.")
    refuse_to_overwrite(path, force or not output)
    page = render(opened, inside_run=path.resolve().parent == opened.path.resolve())
    write_atomically(path, page.encode(errors="replace"))  # a path need not be valid Unicode
    return path


def close_with_report(run: Run) -> None:
    """The models are safe by now, so a page that cannot be written does not fail the command."""
    try:
        write_report(run.path)
    except EdgeselError as error:
        progress.note(f"There is no report. {error}")
