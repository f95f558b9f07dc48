"""The two long-running processes: an API replica, and the scheduler."""

import contextlib
import signal
import socket
import threading
from collections.abc import Callable, Iterator

import uvicorn
from fastapi import FastAPI
from prometheus_client import CollectorRegistry
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from stepcredit_actors.store.leader import Leadership
from stepcredit_protocol.errors import StepcreditError
from stepcredit_services.api.app import create_app
from stepcredit_services.api.operation import operation_app
from stepcredit_services.metrics import JobMetrics
from stepcredit_services.settings import Settings
from stepcredit_services.startup import listen, open_store, scratch_folder, start_logging, url_of

Announce = Callable[[str], None]


def api_daemon(settings: Settings, announce: Announce) -> None:
    start_logging()
    store = open_store(settings)
    with listen(settings) as listener:
        app = create_app(store, settings, CollectorRegistry())
        with serving(app, listener, stop := stop_on_signals()):
            announce(url_of(listener))
            stop.wait()


def scheduler_daemon(settings: Settings, announce: Announce) -> None:
    from stepcredit_services.scheduler.run import running_scheduler

    start_logging()
    store = open_store(settings)
    with listen(settings) as listener, scratch_folder() as scratch:
        leadership = Leadership(store, f"{socket.gethostname()} {url_of(listener)}")
        metrics = CollectorRegistry()
        metrics.register(_WhileLeading(JobMetrics(store), leadership))
        with running_scheduler(settings, scratch, leadership) as scheduler:
            app = operation_app(store, settings, metrics, scheduler.responsive)
            with serving(app, listener, stop := stop_on_signals()):
                announce(url_of(listener))
                scheduler.run(stop)


def stop_on_signals() -> threading.Event:
    """Call this after Ray has started, since Ray sets a handler of its own."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    return stop


@contextlib.contextmanager
def serving(app: FastAPI, listener: socket.socket, stop: threading.Event) -> Iterator[None]:
    """Serve on a thread. If that ends by itself, `stop` is set and the block fails."""
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=2,
        # Above a proxy's or client's own limit, so that a reused connection is never half closed.
        timeout_keep_alive=75,
    )
    server = uvicorn.Server(config)

    def run() -> None:
        try:
            server.run([listener])
        finally:
            stop.set()

    thread = threading.Thread(target=run, name="http", daemon=True)
    thread.start()
    try:
        yield
        if not thread.is_alive():
            raise StepcreditError("The HTTP server stopped by itself.")
    finally:
        server.should_exit = True
        thread.join(5)


class _WhileLeading(Collector):
    """A scheduler that stands by exports nothing, or Prometheus would count all work twice."""

    def __init__(self, metrics: Collector, leadership: Leadership) -> None:
        self._metrics = metrics
        self._leadership = leadership

    def collect(self) -> Iterator[Metric]:
        if self._leadership.held():
            yield from self._metrics.collect()
