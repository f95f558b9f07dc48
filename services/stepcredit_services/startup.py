"""What every process of the service opens as it starts, with errors for the operator."""

import contextlib
import logging
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

from redis import RedisError

from stepcredit_actors.store.jobs import RunStore
from stepcredit_protocol.errors import InputError
from stepcredit_services.settings import Settings


def start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("stepcredit_services").setLevel(logging.INFO)


def open_store(settings: Settings) -> RunStore:
    url = settings.redis
    try:
        return RunStore(url)
    except RedisError as error:
        raise InputError(f"Cannot use Redis: {error}") from None
    except (ValueError, TypeError):  # Their messages may quote a part of the password.
        raise InputError(
            "Cannot use Redis: its URL should read redis://host:port/db, rediss://… or unix://…"
        ) from None


def listen(settings: Settings) -> socket.socket:
    host, port = settings.host, settings.port
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private folder for sockets. Their paths may have about 100 bytes, and Ray needs 70."""
    base = tempfile.gettempdir() if len(tempfile.gettempdir()) <= 20 else "/tmp"
    with tempfile.TemporaryDirectory("", "sc", base, ignore_cleanup_errors=True) as folder:
        yield Path(folder)
