"""The programs that these tests need, and processes that end with their test."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from stepcredit_services.local.stack import session_members
from tests.support import ROOT


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def program(name):
    return shutil.which(name) or unavailable(f"{name} is not on the PATH. See .ci/install-tools")


def bare_environment(**variables):
    """Nothing of the caller's clusters, clouds or proxies, and only loopback for Ray."""
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    return {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join(filter(None, [*inherited, str(ROOT)])),
        "KUBECONFIG": os.devnull,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled://",
        "RAY_worker_niceness": "0",
        "GLOO_SOCKET_IFNAME": "lo",
        "HF_HUB_OFFLINE": "1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "OMP_WAIT_POLICY": "passive",
    } | {name: str(value) for name, value in variables.items()}


class Refused(Exception):
    """A program's error output."""


def run(name, *arguments, text=None, **variables):
    done = subprocess.run(
        [program(name), *map(str, arguments)],
        input=text or "",
        env=bare_environment(**variables),
        capture_output=True,
        text=True,
        timeout=300,
    )
    if done.returncode:
        raise Refused(done.stderr + done.stdout)
    return done.stdout


def listens(host, port):
    with contextlib.suppress(OSError), socket.create_connection((host, port), 5):
        return True
    return False


class Daemon:
    """A process in a session of its own, by which all its descendants are found and ended."""

    def __init__(self, command, log, env, cwd=None):
        self.log = log
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                list(map(str, command)),
                env=env,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def check(self):
        tail = self.log.read_text(errors="replace")[-3000:]
        assert self.process.poll() is None, f"{self.log.name} has ended:\n{tail}"
        return True

    def __enter__(self):
        return self

    def __exit__(self, *_):
        while members := session_members(self.process.pid):
            for member in members:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.send_signal(signal.SIGKILL)
        self.process.wait()
