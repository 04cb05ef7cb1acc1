"""Fixtures that stand in for boards. `.ci/standins` installs them; CI fails without them and others skip."""

import os
import shlex
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pytest

from edgesel.targets.piped import BOOTSTRAP, PipedTarget

HOME = Path(__file__).parents[1] / ".standins"
ARMV8 = "fp asimd evtstrm crc32 cpuid"
PIS = {
    "pi4": ("Raspberry Pi 4 Model B Rev 1.5", "cortex-a72", "0xd08", ARMV8),
    "pi5": (
        "Raspberry Pi 5 Model B Rev 1.0",
        "cortex-a76",
        "0xd0b",
        f"{ARMV8} atomics fphp asimdhp asimdrdm asimddp",
    ),
}


def installed(name: str) -> Path:
    if not (HOME / name / "installed").exists():
        missing = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        missing(f"the {name} stand-in is missing; .ci/standins installs it")
    return HOME / name


def write_files(root: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def script(path: Path, body: str) -> Path:
    write_files(path.parent, {path.name: f"#!/bin/sh\n{body}\n"})
    path.chmod(0o755)
    return path


def launcher(path: Path, *command: object) -> Path:
    return script(path, f'exec {shlex.join(map(str, command))} "$@"')


def target_on(python: Path, provider: str = "cpu") -> PipedTarget:
    return PipedTarget(provider, 1, command=[str(python), *BOOTSTRAP])


def wait_until(condition, what: str) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)


@dataclass(frozen=True)
class Sshd:
    folder: Path  # holds `id`, `known_hosts`, and the board's `home/` and `tmp/`
    port: int

    def spec(self, python: object = sys.executable) -> str:
        return f"ssh://board?python={quote(str(python))}"


@pytest.fixture
def sshd(tmp_path_factory, monkeypatch):
    """A real sshd on loopback. `ssh` on the PATH knows it as `board`, and reads none of the user's files."""
    root, folder = installed("ssh") / "root", tmp_path_factory.mktemp("sshd")
    unpacked = ("env", f"LD_LIBRARY_PATH={root}/usr/lib/x86_64-linux-gnu")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for key in ("host", "id"):
        keygen = [*unpacked, root / "usr/bin/ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key]
        subprocess.run(keygen, check=True)
    for name in ("home", "tmp"):
        (folder / name).mkdir()
    if os.getuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    server = f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {folder}/host
        AuthorizedKeysFile {folder}/id.pub
        AuthenticationMethods publickey
        SetEnv HOME={folder}/home TMPDIR={folder}/tmp
        DisableForwarding yes
        PidFile none
        StrictModes no
        UsePAM no
    """
    client = f"""
        HostName 127.0.0.1
        Port {port}
        IdentityFile {folder}/id
        IdentitiesOnly yes
        IdentityAgent none
        UserKnownHostsFile {folder}/known_hosts
        GlobalKnownHostsFile none
        UpdateHostKeys no
        KexAlgorithms curve25519-sha256
    """
    known = f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}"
    write_files(folder, {"sshd_config": server, "ssh_config": client, "known_hosts": known})
    launcher(folder / "bin/ssh", *unpacked, root / "usr/bin/ssh", "-F", folder / "ssh_config")
    monkeypatch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)
    log = folder / "log"
    log.touch()
    with subprocess.Popen(
        [*unpacked, root / "usr/sbin/sshd", "-D", "-E", log, "-f", folder / "sshd_config"]
    ) as daemon:
        try:
            wait_until(lambda: "listening" in log.read_text() or daemon.poll() is not None, "sshd listens")
            assert daemon.poll() is None, log.read_text()
            yield Sshd(folder, port)
        finally:
            daemon.terminate()


@pytest.fixture(scope="session")
def python36() -> Path:
    """A Jetson Nano's Python, with onnxruntime 1.10 and Pillow."""
    return installed("python36") / "env/bin/python"


@pytest.fixture(scope="session")
def old_runtime(python36):
    """An open target on Python 3.6 with onnxruntime 1.10."""
    with target_on(python36) as target:
        yield target


@pytest.fixture(params=PIS)
def emulated_pi(request, tmp_path) -> Path:
    """An aarch64 Python under qemu that sees a Pi's processor and name. Its timings mean nothing."""
    home, root = installed("aarch64"), tmp_path / "root"
    model, cpu, part, features = PIS[request.param]
    core = f"Features\t: {features}\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x0\n"
    core += f"CPU part\t: {part}\nCPU revision\t: 3\n\n"
    # Files under qemu's root hide the host's. onnxruntime crashes on an x86 cpuinfo.
    cpuinfo = "".join(f"processor\t: {number}\n{core}" for number in range(os.cpu_count() or 1))
    write_files(root, {"proc/cpuinfo": cpuinfo, "proc/device-tree/model": f"{model}\0"})
    for name in ("lib", "usr"):
        (root / name).symlink_to(home / "root" / name)
    environment = ("env", "-u", "OPENBLAS_CORETYPE", "OPENBLAS_NUM_THREADS=1", f"PYTHONPATH={home}/site")
    emulator = (home / "qemu-aarch64-static", "-cpu", cpu, "-L", root)
    return launcher(tmp_path / request.param, *environment, *emulator, home / "root/usr/bin/python3")


@pytest.fixture
def haswell(tmp_path) -> Path:
    """This Python on an emulated x86 with AVX2 and no VNNI, where INT8 sums can saturate."""
    emulator = installed("haswell") / "qemu-x86_64-static", "-cpu", "Haswell"
    environment = ("env", "-u", "OPENBLAS_CORETYPE", "OPENBLAS_NUM_THREADS=1")
    return launcher(tmp_path / "haswell", *environment, *emulator, sys.executable)


@pytest.fixture(scope="session")
def hadolint() -> Path:
    return installed("hadolint") / "bin/hadolint"
