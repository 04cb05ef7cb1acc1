"""From `--target` and `--threads` to a target."""

from edgesel.core.errors import InputError
from edgesel.targets.boards import BOARDS
from edgesel.targets.local import LocalTarget
from edgesel.targets.piped import PipedTarget
from edgesel.targets.ssh import open_ssh
from edgesel.targets.target import Target

MAX_THREADS = 1024


def check_threads(threads: int | None) -> None:
    if threads is not None and not (isinstance(threads, int) and 1 <= threads <= MAX_THREADS):
        raise InputError(f"--threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}.")


def open_target(spec: str, threads: int | None) -> Target:
    """Connects and checks the runtime at once. Use the result as a context manager."""
    check_threads(threads)
    if spec == "cpu":
        return LocalTarget(threads)
    if spec in ("cuda", "tensorrt"):
        return PipedTarget(spec, threads)
    if spec.startswith("ssh://"):
        return open_ssh(spec, threads)
    if spec in BOARDS or spec.endswith(".json"):
        raise InputError(
            f"Nothing can be timed on {spec}, which only describes a board. "
            "Use --target ssh://user@host, or carry an `edgesel bundle` to it."
        )
    raise InputError(f"Unknown target {spec!r}. Use cpu, cuda, tensorrt or ssh://[user@]host[:port].")
