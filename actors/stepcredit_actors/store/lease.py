"""The right to run a job. Every write of a run checks it in the same transaction."""

from collections.abc import Callable
from typing import Any, Literal, Self

from redis.client import Pipeline

from stepcredit_actors.store import keys
from stepcredit_actors.store.jobs import RunStore
from stepcredit_actors.store.keys import JobKeys, Series
from stepcredit_protocol.errors import StepcreditError
from stepcredit_protocol.records import ErrorKind, EvalRecord, SavedFile, UpdateRecord

LEASE_SECONDS = 30
MAX_CRASHES = 3
"""A job fails at this many crashes with no new checkpoint between them."""


class LeaseLost(StepcreditError):
    """The job was cancelled, or another attempt has taken it over."""


class Lease:
    def __init__(self, store: RunStore, job_id: str, attempt: int) -> None:
        self._redis = store.redis
        self._job = JobKeys(job_id)
        self.job_id = job_id
        self.attempt = attempt

    @classmethod
    def claim(cls, store: RunStore, job_id: str) -> Self | None:
        """Begin the job's next attempt, unless it has finished or someone holds it."""
        job = JobKeys(job_id)

        def transaction(pipe: Any) -> Self | None:
            state, attempt = pipe.hmget(job.fields, "state", "attempt")
            if state != "queued":
                return None
            pipe.multi()
            job.move(pipe, state, "running")
            pipe.hset(job.fields, "attempt", int(attempt) + 1)
            pipe.set(job.lease, int(attempt) + 1, ex=LEASE_SECONDS)
            return cls(store, job_id, int(attempt) + 1)

        lease: Self | None = store.redis.transaction(
            transaction, job.fields, value_from_callable=True
        )
        return lease

    @staticmethod
    def expire(store: RunStore, job_id: str) -> None:
        """Count it as a crash if the job is running and its lease has run out."""
        job = JobKeys(job_id)

        def transaction(pipe: Any) -> None:
            state, crashes = pipe.hmget(job.fields, "state", "crashes")
            if state == "running" and not pipe.exists(job.lease):
                pipe.multi()
                _crash(pipe, job, int(crashes), "The trainer let its lease run out.", "trainer")

        store.redis.transaction(transaction, job.fields, job.lease)

    def held(self) -> bool:
        return bool(self._redis.get(self._job.lease) == str(self.attempt))

    def renew(self) -> None:
        self._write(lambda pipe: pipe.expire(self._job.lease, LEASE_SECONDS))

    def log(self, level: Literal["info", "warning"], message: str) -> None:
        self._write(lambda pipe: self._job.log(pipe, level, message))

    def rewind(self) -> SavedFile | None:
        """Return the last checkpoint, and drop the records that this attempt will replace."""
        last = self._redis.zrange(self._job.series("checkpoints"), -1, -1)
        checkpoint = SavedFile.model_validate_json(last[0]) if last else None

        def write(pipe: Pipeline) -> None:
            first = checkpoint.update + 1 if checkpoint else 0
            for name in keys.SERIES:
                pipe.zremrangebyscore(self._job.series(name), first, "+inf")
            pipe.hset(self._job.fields, "update", str(max(first - 1, 0)))

        self._write(write)
        return checkpoint

    def add_update(self, record: UpdateRecord, rollouts: SavedFile) -> None:
        totals = {
            "updates": 1,
            "steps": record.steps.played,
            **{f"episodes:{name}": value for name, value in record.episodes},
            **{f"tokens:{name}": value for name, value in record.tokens},
            **{f"sampler:{name}": value for name, value in record.sampler if name != "peak_queue"},
            **{f"seconds:{name}": value for name, value in record.seconds},
        }

        def write(pipe: Pipeline) -> None:
            self._put(pipe, "updates", record)
            self._put(pipe, "rollouts", rollouts)
            pipe.hset(self._job.fields, "update", str(record.update))
            for name, value in totals.items():
                pipe.hincrbyfloat(keys.TOTALS, name, value)

        self._write(write)

    def add_evaluation(self, record: EvalRecord) -> None:
        self._write(lambda pipe: pipe.zadd(self._job.series("evals"), _scored(record)))

    def add_checkpoint(self, checkpoint: SavedFile, keep: int) -> list[SavedFile]:
        """Name a complete checkpoint, and return the old ones that are no longer named."""
        stored = self._redis.zrange(self._job.series("checkpoints"), 0, -keep)

        def write(pipe: Pipeline) -> None:
            self._put(pipe, "checkpoints", checkpoint)
            pipe.zremrangebyrank(self._job.series("checkpoints"), 0, -keep - 1)
            pipe.hset(self._job.fields, "crashes", "0")

        self._write(write)
        return [SavedFile.model_validate_json(text) for text in stored]

    def succeed(self, model_path: str) -> None:
        def write(pipe: Pipeline) -> None:
            pipe.hset(self._job.fields, "model_path", model_path)
            self._job.move(pipe, "running", "succeeded")

        self._write(write)

    def fail(self, error: str, kind: ErrorKind) -> None:
        self._write(lambda pipe: _fail(pipe, self._job, error, kind))

    def crash(self, cause: str, role: str = "other") -> None:
        """End this attempt for a cause that the next one may not meet."""
        crashes = int(self._redis.hget(self._job.fields, "crashes"))
        self._write(lambda pipe: _crash(pipe, self._job, crashes, cause, role))

    def release(self) -> None:
        """Put the job back in the queue, as when the service stops."""
        self._write(lambda pipe: self._job.move(pipe, "running", "queued"))

    def _put(self, pipe: Pipeline, name: Series, record: UpdateRecord | SavedFile) -> None:
        """One record for each update, even if the connection made this write twice."""
        pipe.zremrangebyscore(self._job.series(name), record.update, record.update)
        pipe.zadd(self._job.series(name), _scored(record))

    def _write(self, write: Callable[[Pipeline], object]) -> None:
        def transaction(pipe: Any) -> None:
            if pipe.get(self._job.lease) != str(self.attempt):
                raise LeaseLost(f"Attempt {self.attempt} no longer holds job {self.job_id}.")
            pipe.multi()
            write(pipe)

        self._redis.transaction(transaction, self._job.lease)


def _scored(record: UpdateRecord | EvalRecord | SavedFile) -> dict[str, int]:
    return {record.model_dump_json(): record.update}


def _fail(pipe: Pipeline, job: JobKeys, error: str, kind: ErrorKind) -> None:
    pipe.hset(job.fields, mapping={"error": error, "error_kind": kind})
    job.move(pipe, "running", "failed")
    job.log(pipe, "error", error)


def _crash(pipe: Pipeline, job: JobKeys, earlier: int, cause: str, role: str) -> None:
    pipe.hincrby(job.fields, "crashes", 1)
    pipe.hincrbyfloat(keys.TOTALS, "crashes", 1)
    pipe.hincrbyfloat(keys.TOTALS, f"crashes:{role}", 1)
    if earlier + 1 >= MAX_CRASHES:
        _fail(pipe, job, f"Gave up after {MAX_CRASHES} tries. {cause}", "runtime")
    else:
        job.move(pipe, "running", "queued")
        job.log(pipe, "warning", f"{cause} The job goes on from its last checkpoint.")
