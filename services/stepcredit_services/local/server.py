"""The process that holds the stack. `LocalStack` starts it and talks to it over a socket.

It reads its settings as one line of JSON, answers with its URL or an error, and stops when the
other end closes, which also happens when the process that started it is killed.
"""

import contextlib
import fcntl
import json
import logging
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import uvicorn
from prometheus_client import CollectorRegistry
from redis import RedisError

from stepcredit_actors.store.jobs import RunStore
from stepcredit_protocol.errors import InputError, summarize
from stepcredit_services.api.app import create_app
from stepcredit_services.local.ray_cluster import connected_ray
from stepcredit_services.local.redis_server import embedded_redis
from stepcredit_services.metrics import JobMetrics
from stepcredit_services.settings import Settings


def serve(settings: Settings, stop: threading.Event, announce: Callable[[str], None]) -> None:
    with contextlib.ExitStack() as stack:
        stack.enter_context(_locked(settings.home))
        listener = stack.enter_context(_listen(settings.host, settings.port))
        # Socket paths may be about 100 bytes long, and Ray needs 70 of them.
        base = tempfile.gettempdir() if len(tempfile.gettempdir()) <= 20 else "/tmp"
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory("", "sc", base, True)))
        redis_url = settings.redis_url or stack.enter_context(
            embedded_redis(settings.home / "redis", scratch / "redis.sock")
        )
        store = _open_store(redis_url)
        stack.enter_context(
            connected_ray(settings.ray_address, scratch, settings.home / "logs/ray")
        )
        signal.signal(signal.SIGTERM, lambda *_: stop.set())  # Ray has just set its own.
        from stepcredit_services.scheduler import Scheduler

        ignored = set(store.active() if settings.new_jobs_only else ())
        scheduler = Scheduler(redis_url, settings.storage, ignored)
        stack.enter_context(_api(store, settings, listener))
        host, port = listener.getsockname()[:2]
        announce(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
        scheduler.run(stop)


@contextlib.contextmanager
def _locked(home: Path) -> Iterator[None]:
    with (home / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"Another stepcredit is using {home}. Stop it, or choose another --home."
            ) from None
        yield


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _open_store(url: str) -> RunStore:
    try:
        return RunStore(url)
    except (RedisError, ValueError) as error:
        raise InputError(f"Cannot use Redis: {error}") from None


@contextlib.contextmanager
def _api(store: RunStore, settings: Settings, listener: socket.socket) -> Iterator[None]:
    metrics = CollectorRegistry()
    metrics.register(JobMetrics(store))
    app = create_app(store, settings, metrics)
    server = uvicorn.Server(uvicorn.Config(app, access_log=False, timeout_graceful_shutdown=2))
    thread = threading.Thread(target=server.run, args=([listener],), name="api", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(5)


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    channel = socket.socket(fileno=int(sys.argv[1]))
    os.set_inheritable(channel.fileno(), False)
    lines = channel.makefile("rb")
    settings = Settings.model_validate_json(lines.readline())
    stop = threading.Event()

    def watch() -> None:
        with contextlib.suppress(OSError):
            lines.read()
        stop.set()

    def tell(**message: object) -> None:
        with contextlib.suppress(OSError):
            channel.sendall(json.dumps(message).encode() + b"\n")

    threading.Thread(target=watch, name="parent", daemon=True).start()
    try:
        serve(settings, stop, lambda url: tell(url=url))
    except Exception as error:
        tell(error=summarize(error), input=isinstance(error, InputError))
        raise


if __name__ == "__main__":
    main()
