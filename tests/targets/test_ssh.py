import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from edgesel.core.errors import InputError, TargetError
from edgesel.targets.connect import open_target
from edgesel.targets.ssh import Address
from tests.standins import launcher, script, wait_until, write_files
from tests.targets.graphs import images, network


@pytest.mark.parametrize(
    ("spec", "address"),
    [
        ("ssh://pi@raspberrypi.local:2222", Address("pi@raspberrypi.local", 2222)),
        ("ssh://[::1]/", Address("::1")),
        ("ssh://nano?provider=cpu&python=/a%20b/c++", Address("nano", python="/a b/c++", provider="cpu")),
    ],
)
def test_addresses(spec, address):
    assert Address.parse(spec) == address


@pytest.mark.parametrize(
    "rest",
    ["", "-v", "-l@host", "pi@-v", "a b", "a;b", "$(a)", "a\n", "a:0", "a:99999", "a?x=1", "a?python=-c"],
)
def test_addresses_never_become_options_or_code(rest):
    with pytest.raises(InputError):
        Address.parse(f"ssh://{rest}")


def test_a_path_stays_text_and_a_chatty_login_is_skipped(sshd, tmp_path, python36):
    python = script(tmp_path / "my 'python'; $(false) &", f'printf "Welcome\\n[1]"; exec {python36} "$@"')
    with open_target(sshd.spec(python), None) as target:
        assert (target.device.onnxruntime, target.device.remote) == ("1.10.0", True)


def test_the_set_up_scripts_environment_is_found(sshd, python36):
    launcher(sshd.folder / "home/.edgesel/venv/bin/python", python36)
    with open_target("ssh://board", 1) as target:
        assert target.device.onnxruntime == "1.10.0"


def test_little_crosses_the_link(sshd, tmp_path):
    seen = tmp_path / "seen"
    python = script(tmp_path / "python", f'tee {seen} | {sys.executable} "$@"')
    probe, real = network(256, constant=True), network(128)
    with open_target(sshd.spec(python), 1) as target:
        start = seen.stat().st_size
        target.time([probe], 0)
        assert seen.stat().st_size - start < len(probe) / 100
        target.time([real], 0)
        start = seen.stat().st_size
        target.run(real, images(1))
        assert seen.stat().st_size - start < len(real) / 50


def test_an_unreachable_host(sshd):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(TargetError, match=r"Cannot reach board .*refused"):
            open_target(f"ssh://board:{closed.getsockname()[1]}", 1)


def test_keys_are_checked_both_ways(sshd):
    other = (sshd.folder / "id.pub").read_text()
    for name, text, message in (
        ("id.pub", "", "refused your key.*ssh-copy-id board"),
        ("known_hosts", f"[127.0.0.1]:{sshd.port} {other}", "host key of board has changed"),
        ("known_hosts", "", "host key of board is not known"),
    ):
        (sshd.folder / name).write_text(text)
        with pytest.raises(TargetError, match=message):
            open_target(sshd.spec(), 1)


def test_a_missing_python(sshd):
    with pytest.raises(TargetError, match=r"Cannot start Python.*set-up script"):
        open_target(sshd.spec("/no/python"), 1)


@pytest.mark.parametrize(
    ("module", "source", "message"),
    [
        ("onnxruntime", "import absent", "cannot import the runtime"),
        ("onnxruntime", "__version__ = '1.4.0'", "older than 1.10"),
        ("sitecustomize", "import sys; sys.maxsize = 2**31 - 1", "32-bit"),
        ("numpy", "import os; os.kill(os.getpid(), 4)", "SIGILL.*newer processor"),
        ("numpy", "import os; os.kill(os.getpid(), 9)", "SIGKILL.*out of memory"),
        ("numpy", "open('/dev/full', 'wb', 0).write(b'x')", "disk is full"),
    ],
)
def test_a_broken_board(sshd, tmp_path, module, source, message):
    write_files(tmp_path, {f"{module}.py": source})
    python = script(tmp_path / "python", f'ulimit -c 0; PYTHONPATH={tmp_path} exec {sys.executable} "$@"')
    with pytest.raises(TargetError, match=message):
        open_target(sshd.spec(python), 1)


def running(pid: str) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def test_a_dropped_connection_is_reported_and_leaves_nothing_behind(sshd, tmp_path):
    python = script(tmp_path / "python", f'echo $$ > {tmp_path}/pid; exec {sys.executable} "$@"')
    with open_target(sshd.spec(python), 1) as target:
        pids = (tmp_path / "pid").read_text().split()
        children = Path(f"/proc/{pids[0]}/task/{pids[0]}/children")

        def drop_while_timing():
            wait_until(children.read_text, "timing starts")
            pids.extend(children.read_text().split())
            os.kill(target._process.pid, signal.SIGKILL)

        threading.Thread(target=drop_while_timing).start()
        for _ in range(2):
            with pytest.raises(TargetError, match="Lost the connection to board"):
                target.time([network()], 100)
    assert len(pids) == 2
    wait_until(lambda: not any(map(running, pids)), "the runner ends")
    assert not [*(sshd.folder / "tmp").iterdir(), *(sshd.folder / "home").iterdir()]


def test_the_users_own_patience_is_kept(sshd):
    def timeout():
        command = Address("board").command()
        return subprocess.check_output([command[0], "-G", *command[1:]], text=True)

    assert "connecttimeout 10\n" in timeout()
    with (sshd.folder / "ssh_config").open("a") as config:
        config.write("ConnectTimeout 77\n")
    assert "connecttimeout 77\n" in timeout()
