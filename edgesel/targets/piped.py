"""The runner in another process, here or at the far end of ssh."""

import hashlib
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from edgesel.core.errors import TargetError
from edgesel.targets import runner
from edgesel.targets.device import Device, FrameTiming, Timing
from edgesel.targets.target import ModelError, Size, Target

SOURCE = Path(runner.__file__).read_bytes()
# The runner arrives on stdin, so nothing has to be installed or cleaned up.
BOOTSTRAP = ["-c", f"import sys; del sys.path[0]; exec(sys.stdin.buffer.read({len(SOURCE)}))", "serve"]


def board_runtime() -> str:
    """The source of deploy/infer.py, which a wheel holds inside the package and a checkout beside it."""
    places = (folder / "deploy" / "infer.py" for folder in Path(__file__).parents[1:3])
    return next(filter(Path.exists, places)).read_text("utf-8")


def local_failure(code: int, errors: str, started: bool) -> str:
    return f"The timing process ended with code {code}: {errors[-300:]} Check the free memory and rerun."


class PipedTarget(Target):
    """`diagnose(exit code, stderr, whether the runner had started)` explains a process that has ended."""

    def __init__(
        self,
        provider: str,
        threads: int | None,
        *,
        command: Sequence[str] = (sys.executable, *BOOTSTRAP),
        diagnose: Callable[[int, str, bool], str] = local_failure,
        remote: bool = False,
        cache: str | None = None,
    ) -> None:
        self._diagnose, self._remote, self._cache = diagnose, remote, cache
        self._held: set[str] = set()
        self._started, self._lost = False, ""
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (a pipe would fill up and stall the runner)
        # In its own session, Ctrl-C does not reach it: it ends, and cleans up, when its input closes.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        try:
            self._greet()
            self.device = Device(
                **self._call("describe", provider=provider, threads=threads)[0], remote=remote
            )
        except BaseException:
            self.close()
            raise

    def time(self, models: Sequence[bytes], seconds: float, size: Size = None) -> list[Timing]:
        return [Timing(**timing) for timing in self._call("time", models, seconds=seconds, size=size)[0]]

    def time_alone(self, model: bytes, seconds: float, size: Size = None) -> Timing:
        return Timing(**self._call("time_alone", [model], seconds=seconds, size=size)[0])

    def time_frames(self, models: Sequence[bytes], frame: np.ndarray, seconds: float) -> list[FrameTiming]:
        options = {"seconds": seconds, "source": board_runtime()}
        timings = self._call("time_frames", models, [runner.pack([frame])], **options)[0]
        return [FrameTiming(**timing) for timing in timings]

    def run(self, model: bytes, inputs: Sequence[tuple[np.ndarray, ...]]) -> list[list[np.ndarray]]:
        outputs = self._call("run", [model], [runner.pack(arrays) for arrays in inputs])[1]
        return [runner.unpack(blob) for blob in outputs]

    def state(self) -> dict[str, Any]:
        return self._call("state")[0]

    def close(self) -> None:
        self._stop()
        self._errors.close()

    def _stop(self) -> int:
        for stream in (self._requests, self._replies):
            with suppress(OSError):
                stream.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(3)
        self._process.kill()
        return self._process.wait()

    def _failure(self) -> TargetError:
        if not self._lost:
            code = self._stop()
            self._errors.seek(0)
            self._lost = self._diagnose(
                code, self._errors.read().decode(errors="replace").strip(), self._started
            )
        return TargetError(self._lost)

    def _greet(self) -> None:
        with suppress(OSError):
            self._requests.write(SOURCE)
            self._requests.flush()
            self._started = runner.GREETING in self._replies  # skips what a login script prints
        if not self._started:
            raise self._failure()

    def _call(
        self, verb: str, models: Sequence[bytes] = (), blobs: Sequence[bytes] = (), **options: Any
    ) -> tuple[Any, list[bytes]]:
        if self._lost:
            raise self._failure()
        if verb not in ("describe", "state"):
            options["device"] = self.device.model_dump() | {"cache": self._cache}
        # The runner holds on to the last models that it was sent, so that repeats cost nothing.
        names = [hashlib.sha256(model).hexdigest() for model in models]
        new = {name: model for name, model in zip(names, models, strict=True) if name not in self._held}
        self._held = set(names) if new else self._held
        request = {"verb": verb, "options": options, "models": names, "sent": list(new)}
        try:
            runner.send(self._requests, request, [*new.values(), *blobs], level=6 if self._remote else 0)
            reply, outputs = runner.receive(self._replies)
        except (OSError, EOFError) as error:
            raise self._failure() from error
        except BaseException:  # the reply is still to come, and would be taken for the next one
            self._lost = "The connection to the target was interrupted. Open it again."
            raise
        if reply.get("model") is not None:
            raise ModelError(reply["error"], reply["model"])
        if "error" in reply:
            raise TargetError(reply["error"])
        return reply["result"], outputs
