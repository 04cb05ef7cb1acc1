"""Reaching a board through the system's ssh, and saying why that failed."""

import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from urllib.parse import parse_qsl

from edgesel.core import progress
from edgesel.core.errors import InputError, TargetError
from edgesel.targets import runner
from edgesel.targets.piped import BOOTSTRAP, PipedTarget

ADDRESS = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@-]*)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<ipv6>[\da-fA-F:.]+(?:%\w+)?)\])"
    r"(?::(?P<port>\d{1,5}))?/?(?:\?(?P<query>.*))?",
    re.ASCII,
)
# Where the scripts in deploy/ put their environment; the system's Python is the second choice.
FIND_PYTHON = 'p="$HOME/.edgesel/venv/bin/python"; [ -x "$p" ] || p=python3; exec "$p" "$@"'
# Prompts would be lost among progress bars, and a terminal would mangle the stream.
REQUIRED = ("-T", "-oBatchMode=yes", "-oRemoteCommand=none", "-oClearAllForwardings=yes")
# Without these ssh waits for minutes on a dead board. Each applies where the user has set nothing.
PATIENCE = {"connecttimeout none": "-oConnectTimeout=10", "serveraliveinterval 0": "-oServerAliveInterval=10"}


@dataclass(frozen=True)
class Address:
    destination: str
    port: int | None = None
    python: str | None = None
    provider: str = "auto"
    cache: str | None = None

    @classmethod
    def parse(cls, spec: str) -> Address:
        match = ADDRESS.fullmatch(spec)
        if not match or not 0 < int(match["port"] or 22) < 65536:
            raise InputError(f"{spec!r} is not an SSH address. Write ssh://[user@]host[:port].")
        settings = dict(parse_qsl((match["query"] or "").replace("+", "%2B"), keep_blank_values=True))
        for name, value in settings.items():
            usable = value in runner.PROVIDERS if name == "provider" else re.fullmatch(r"[^-\0][^\0]*", value)
            if name not in ("python", "provider", "cache") or not usable:
                raise InputError(
                    f"Cannot use {name}={value} in {spec!r}. "
                    "An address takes python=PATH, provider=cpu|cuda|tensorrt and cache=FOLDER."
                )
        destination = "@".join(filter(None, (match["user"], match["host"] or match["ipv6"])))
        return cls(destination, int(match["port"]) if match["port"] else None, **settings)

    def command(self) -> list[str]:
        login = [*(["-p", str(self.port)] if self.port else []), "--", self.destination]
        config = subprocess.run(["ssh", "-G", *login], capture_output=True, text=True).stdout.splitlines()
        patience = [option for unset, option in PATIENCE.items() if unset in config]
        # Commands start in the home folder, so `~/` needs no shell to expand it.
        python = [re.sub("^~/", "./", self.python)] if self.python else ["sh", "-c", FIND_PYTHON, "sh"]
        return ["ssh", *REQUIRED, *patience, *login, shlex.join([*python, *BOOTSTRAP])]

    def diagnose(self, code: int, errors: str, started: bool) -> str:
        host, said = self.destination, errors.splitlines()[-1][:300] if errors else f"exit code {code}"
        login = f"-p {self.port} {host}" if self.port else host
        if started:
            return f"Lost the connection to {host} ({said}). Check the board's power and network, then rerun."
        if "IDENTIFICATION HAS CHANGED" in errors:
            return f"The host key of {host} has changed. If you expected that, see `ssh {login}`."
        if "Host key verification failed" in errors:
            return f"The host key of {host} is not known. Run `ssh {login}` once and check its fingerprint."
        if code == 255 and re.search("Permission denied|authentication failures", errors):
            return f"{host} refused your key. Run `ssh-copy-id {login}`, or unlock it with `ssh-add`."
        if code == 255:
            return f"Cannot reach {host} ({said}). Check the name, and that the board is on with SSH enabled."
        return (
            f"Cannot start Python 3.6 or later on {host} ({said}). Run its set-up script from deploy/, "
            "or add ?python=PATH to the address."
        )


def open_ssh(spec: str, threads: int | None) -> PipedTarget:
    address = Address.parse(spec)
    if not shutil.which("ssh"):
        raise TargetError("There is no `ssh` on the PATH. Install OpenSSH's client.")
    target = PipedTarget(
        address.provider,
        threads,
        command=address.command(),
        diagnose=address.diagnose,
        remote=True,
        cache=address.cache,
    )
    if target.device.system and (address.provider, target.device.provider) == ("auto", "cpu"):
        progress.note("This Jetson's onnxruntime has no GPU provider, so models run on its CPU.")
    return target
