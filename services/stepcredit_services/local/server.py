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
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from prometheus_client import CollectorRegistry

from stepcredit_actors.store.leader import Leadership
from stepcredit_protocol.errors import InputError, summarize
from stepcredit_services.api.app import create_app
from stepcredit_services.daemons import serving
from stepcredit_services.local.redis_server import embedded_redis
from stepcredit_services.metrics import JobMetrics
from stepcredit_services.scheduler.run import running_scheduler
from stepcredit_services.settings import Settings
from stepcredit_services.startup import listen, open_store, scratch_folder, url_of


def serve(settings: Settings, stop: threading.Event, announce: Callable[[str], None]) -> None:
    with contextlib.ExitStack() as stack:
        stack.enter_context(_locked(settings.home))
        listener = stack.enter_context(listen(settings))
        scratch = stack.enter_context(scratch_folder())
        if settings.redis_url is None:
            url = stack.enter_context(
                embedded_redis(settings.home / "redis", scratch / "redis.sock")
            )
            settings = settings.model_copy(update={"redis_url": url, "redis_password": None})
        store = open_store(settings)
        leadership = Leadership(store, f"{socket.gethostname()} {settings.home}")
        scheduler = stack.enter_context(running_scheduler(settings, scratch, leadership))
        signal.signal(signal.SIGTERM, lambda *_: stop.set())  # Ray has just set its own.
        metrics = CollectorRegistry()
        metrics.register(JobMetrics(store))
        stack.enter_context(serving(create_app(store, settings, metrics), listener, stop))
        announce(url_of(listener))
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
