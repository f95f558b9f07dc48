"""Starting a trainer for each job in its turn, and cleaning up after it."""

import contextlib
import logging
import threading
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError
from redis import RedisError

from stepcredit_actors.store.jobs import RunStore
from stepcredit_actors.store.lease import Lease, LeaseLost
from stepcredit_actors.trainer import Trainer

POLL_SECONDS = 0.2

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Attempt:
    lease: Lease
    trainer: Any
    ended: Any


class Scheduler:
    """Runs one job at a time, in the order of submission, since each one uses all cores."""

    def __init__(self, redis_url: str, storage: str, ignored: Collection[str] = ()) -> None:
        self._redis_url = redis_url
        self._storage = storage
        self._ignored = ignored
        self._store = RunStore(redis_url)
        self._attempt: _Attempt | None = None

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(POLL_SECONDS):
            try:
                if self._attempt is None:
                    self._start_next()
                else:
                    self._watch(self._attempt)
            except RedisError as error:
                logger.warning("Redis is out of reach: %s", error)
                stop.wait(1)
        if self._attempt is not None:
            with contextlib.suppress(LeaseLost, RedisError):
                self._attempt.lease.release()
            ray.kill(self._attempt.trainer)

    def _start_next(self) -> None:
        job_id = next((job for job in self._store.active() if job not in self._ignored), None)
        if job_id is None or (lease := Lease.claim(self._store, job_id)) is None:
            return
        options = {"name": f"trainer-{job_id}-{lease.attempt}", "lifetime": "detached"}
        trainer: Any = ray.remote(Trainer).options(num_cpus=0, **options).remote()
        ended = trainer.run.remote(self._redis_url, self._storage, job_id, lease.attempt)
        self._attempt = _Attempt(lease, trainer, ended)

    def _watch(self, attempt: _Attempt) -> None:
        if ray.wait([attempt.ended], timeout=0)[0]:
            try:
                ray.get(attempt.ended)
            except RayError as error:
                with contextlib.suppress(LeaseLost):
                    attempt.lease.crash("The process of the trainer died.")
                    logger.error("The trainer of %s died: %s", attempt.lease.job_id, error)
        if not attempt.lease.held():
            ray.kill(attempt.trainer)
            self._attempt = None
