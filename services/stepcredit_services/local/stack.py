"""Starting the local stack, and leaving no process of it behind.

The stack runs in a session of its own. Ctrl-C in the terminal therefore reaches only the command,
which can still cancel its job, and the session's id tells which processes are the stack's.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from stepcredit_protocol.errors import InputError, StepcreditError
from stepcredit_services.settings import SECRET_VARIABLES, Settings

START_SECONDS = 180
STOP_SECONDS = 30


@dataclass(frozen=True)
class LocalStack:
    url: str
    log: Path
    process: subprocess.Popen[bytes]


@contextlib.contextmanager
def local_stack(settings: Settings) -> Iterator[LocalStack]:
    log = settings.home / "logs" / "service.log"
    try:
        log.parent.mkdir(parents=True, exist_ok=True)
        output = log.open("ab")
    except OSError as error:
        raise InputError(f"Cannot write to {settings.home}: {error.strerror}.") from None
    channel, theirs = socket.socketpair()
    with output, theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "stepcredit_services.local.server", str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
            env={key: value for key, value in os.environ.items() if key not in SECRET_VARIABLES},
        )
    try:
        with channel:
            channel.sendall(settings.model_dump_json().encode() + b"\n")
            yield LocalStack(_await_url(channel, log), log, process)
    finally:
        _stop(process)


def _await_url(channel: socket.socket, log: Path) -> str:
    channel.settimeout(START_SECONDS)
    try:
        with channel.makefile("rb") as lines:
            message = json.loads(lines.readline())
    except (OSError, ValueError):
        raise StepcreditError(f"The local stack did not start. See {log}.") from None
    if "error" in message:
        raise (InputError if message["input"] else StepcreditError)(message["error"])
    return str(message["url"])


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Closing the channel has asked the stack to stop. A second Ctrl-C only ends the waiting."""
    try:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(STOP_SECONDS)
    finally:
        while left := session_members(process.pid):
            for member in left:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.send_signal(signal.SIGKILL)
            if psutil.wait_procs(left, timeout=0.5)[1] == left == session_members(process.pid):
                break  # Stuck in the kernel, and certain to end when it returns.
        process.poll()


def session_members(session: int) -> list[psutil.Process]:
    members = []
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE:
                members.append(process)
    return members
