"""The layout of the store in Redis."""

from dataclasses import dataclass
from typing import Literal

from redis.client import Pipeline

STORE_FORMAT = 1
MAX_EVENTS = 10_000

FORMAT = "stepcredit:format"
SEQUENCE = "stepcredit:sequence"
JOBS = "stepcredit:jobs"
"""A sorted set of every job's id, scored by its place in the sequence of submissions."""
ACTIVE = "stepcredit:active"
"""The same for jobs that are queued or running."""
RUNNING = "stepcredit:running"
"""A set of the ids of running jobs."""
LEADER = "stepcredit:leader"
"""Names the scheduler that starts jobs, and expires unless it is renewed."""
CAPACITY = "stepcredit:capacity"
"""What that scheduler last said the cluster can hold."""
STATES = "stepcredit:states"
"""A hash of how many jobs are in each state."""
TOTALS = "stepcredit:totals"
"""A hash of counters over all jobs, for the metrics."""

CRASH_ROLES = ("trainer", "learner", "inference", "graph_builder", "env_worker", "storage", "other")
"""TOTALS counts crashes under `crashes`, and again under `crashes:ROLE`."""

Series = Literal["updates", "evals", "rollouts", "checkpoints"]
SERIES: tuple[Series, ...] = ("updates", "evals", "rollouts", "checkpoints")


@dataclass(frozen=True, slots=True)
class JobKeys:
    id: str

    @property
    def fields(self) -> str:
        return f"stepcredit:job:{self.id}"

    @property
    def lease(self) -> str:
        """Holds the number of the attempt that may write, and expires unless it is renewed."""
        return f"{self.fields}:lease"

    @property
    def events(self) -> str:
        return f"{self.fields}:events"

    def series(self, name: Series) -> str:
        """A sorted set of JSON records, scored by update."""
        return f"{self.fields}:{name}"

    def log(self, pipe: Pipeline, level: str, message: str) -> None:
        pipe.xadd(self.events, {"level": level, "message": message}, maxlen=MAX_EVENTS)

    def move(self, pipe: Pipeline, old: str, new: str) -> None:
        """Change state. Only a running job has a lease, and only an unfinished one is active."""
        pipe.hset(self.fields, "state", new)
        pipe.hincrby(STATES, old, -1)
        pipe.hincrby(STATES, new, 1)
        if new == "running":
            pipe.sadd(RUNNING, self.id)
        else:
            pipe.srem(RUNNING, self.id)
            pipe.delete(self.lease)
        if new not in ("queued", "running"):
            pipe.zrem(ACTIVE, self.id)


def idempotency(digest: str) -> str:
    return f"stepcredit:idempotency:{digest}"
