"""Ports for servers that start a while after their port was chosen."""

import contextlib
import itertools
import os
import socket

# Above the ports of Ray's workers, and below those that the kernel gives to any other socket.
_FIRST = 20_000 + 500 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 24)
_PORTS = itertools.cycle(range(_FIRST, _FIRST + 500))


def free_port():
    for port in itertools.islice(_PORTS, 500):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError(f"no free port from {_FIRST} on")
