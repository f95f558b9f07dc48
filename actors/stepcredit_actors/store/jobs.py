"""Submitting, reading and steering jobs."""

import hashlib
import secrets
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

from redis import Redis
from redis.client import Pipeline

from stepcredit_actors.store import keys
from stepcredit_actors.store.keys import JobKeys, Series
from stepcredit_protocol.capacity import Capacity
from stepcredit_protocol.errors import InputError, StepcreditError
from stepcredit_protocol.job import JobSpec
from stepcredit_protocol.records import FINISHED, EvalRecord, Event, JobRecord, Page, Record

Item = TypeVar("Item", bound=Record)

IDEMPOTENCY_SECONDS = 7 * 24 * 3600


class UnknownJob(InputError):
    def __init__(self, job_id: str) -> None:
        super().__init__(f"There is no job {job_id!r}.")


class Conflict(InputError):
    """The request contradicts what is stored."""


class RunStore:
    def __init__(self, url: str) -> None:
        self.redis: Any = Redis.from_url(
            url, decode_responses=True, socket_timeout=10, socket_connect_timeout=10
        )
        self.redis.set(keys.FORMAT, keys.STORE_FORMAT, nx=True)
        if (found := int(self.redis.get(keys.FORMAT) or 0)) > keys.STORE_FORMAT:
            raise StepcreditError(
                f"This Redis holds stepcredit format {found}, and this release reads up to "
                f"format {keys.STORE_FORMAT}. Upgrade stepcredit."
            )

    def submit(self, spec: JobSpec, idempotency_key: str | None = None) -> JobRecord:
        job, text = JobKeys(secrets.token_hex(6)), spec.model_dump_json()
        receipt = keys.idempotency(hashlib.sha256((idempotency_key or job.id).encode()).hexdigest())
        number = self.redis.incr(keys.SEQUENCE)

        def create(pipe: Any) -> str:
            if earlier := pipe.get(receipt):
                return str(earlier)
            pipe.multi()
            created = datetime.now(UTC).isoformat()
            fields = {"spec": text, "state": "queued", "update": 0, "attempt": 0, "crashes": 0}
            pipe.hset(job.fields, mapping=fields | {"created": created})
            pipe.zadd(keys.JOBS, {job.id: number})
            pipe.zadd(keys.ACTIVE, {job.id: number})
            pipe.hincrby(keys.STATES, "queued", 1)
            if idempotency_key:
                pipe.set(receipt, job.id, ex=IDEMPOTENCY_SECONDS)
            return job.id

        record = self.job(self.redis.transaction(create, receipt, value_from_callable=True))
        if record.id != job.id and record.spec != spec:
            raise Conflict(f"This Idempotency-Key was used for another job, {record.id}.")
        return record

    def job(self, job_id: str) -> JobRecord:
        job = JobKeys(job_id)
        pipe = self.redis.pipeline().hgetall(job.fields).zrange(job.series("evals"), 0, -1)
        fields, stored = pipe.execute()
        if not fields:
            raise UnknownJob(job_id)
        spec = JobSpec.model_validate_json(fields["spec"])
        evals = sorted(
            map(EvalRecord.model_validate_json, stored),
            key=lambda record: (record.update, spec.eval.splits.index(record.split)),
        )
        return JobRecord.model_validate(fields | {"id": job_id, "spec": spec, "evals": evals})

    def jobs(self, before: int | None, limit: int) -> Page[JobRecord]:
        """Newest first."""
        newest = "+inf" if before is None else f"({before}"
        found = self.redis.zrevrangebyscore(keys.JOBS, newest, 0, 0, limit + 1, withscores=True)
        items = [self.job(job_id) for job_id, _ in found[:limit]]
        return Page(items=items, next=str(int(found[limit - 1][1])) if found[limit:] else None)

    def active(self, limit: int = 0) -> list[str]:
        """The ids of queued and running jobs, in their turn: the first `limit`, or all."""
        return list(self.redis.zrange(keys.ACTIVE, 0, limit - 1))

    def running(self) -> list[str]:
        return sorted(self.redis.smembers(keys.RUNNING))

    def capacity(self) -> Capacity | None:
        """What the cluster can hold, if a scheduler has said so."""
        text = self.redis.get(keys.CAPACITY)
        return Capacity.model_validate_json(text) if text else None

    def series(
        self, job_id: str, name: Series, kind: type[Item], after: int, limit: int
    ) -> Page[Item]:
        key = self._known(job_id).series(name)
        found = self.redis.zrangebyscore(key, f"({after}", "+inf", 0, limit + 1, withscores=True)
        items = [kind.model_validate_json(text) for text, _ in found[:limit]]
        return Page(items=items, next=str(int(found[limit - 1][1])) if found[limit:] else None)

    def events(self, job_id: str, after: str | None, limit: int) -> Page[Event]:
        key = self._known(job_id).events
        found = self.redis.xrange(key, f"({after}" if after else "-", "+", limit + 1)
        items = [
            Event(
                id=entry, time=datetime.fromtimestamp(int(entry.split("-")[0]) / 1000, UTC), **rest
            )
            for entry, rest in found[:limit]
        ]
        return Page(items=items, next=items[-1].id if found[limit:] else None)

    def cancel(self, job_id: str) -> JobRecord:
        def change(pipe: Pipeline, job: JobKeys, state: str) -> None:
            if state == "cancelled":
                return
            if state in FINISHED:
                raise Conflict(f"Job {job_id} has already {state}.")
            job.move(pipe, state, "cancelled")
            job.log(pipe, "info", "Cancelled.")

        return self._change(job_id, change)

    def resume(self, job_id: str) -> JobRecord:
        number = self.redis.incr(keys.SEQUENCE)

        def change(pipe: Pipeline, job: JobKeys, state: str) -> None:
            if state not in ("failed", "cancelled"):
                raise Conflict(f"Only a failed or cancelled job resumes. {job_id} is {state}.")
            job.move(pipe, state, "queued")
            pipe.hdel(job.fields, "error", "error_kind")
            pipe.hset(job.fields, "crashes", "0")
            pipe.zadd(keys.ACTIVE, {job_id: number})
            job.log(pipe, "info", "Queued again.")

        return self._change(job_id, change)

    def counters(self, key: str) -> dict[str, float]:
        return {name: float(value) for name, value in self.redis.hgetall(key).items()}

    def _change(self, job_id: str, change: Callable[[Pipeline, JobKeys, str], None]) -> JobRecord:
        job = self._known(job_id)

        def transaction(pipe: Any) -> None:
            state = pipe.hget(job.fields, "state")
            pipe.multi()
            change(pipe, job, state)

        self.redis.transaction(transaction, job.fields)
        return self.job(job_id)

    def _known(self, job_id: str) -> JobKeys:
        if not self.redis.exists(JobKeys(job_id).fields):
            raise UnknownJob(job_id)
        return JobKeys(job_id)
