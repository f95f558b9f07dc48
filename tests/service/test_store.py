import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from stepcredit_actors.store import keys
from stepcredit_actors.store.jobs import Conflict, RunStore
from stepcredit_actors.store.lease import Lease, LeaseLost
from stepcredit_protocol.errors import StepcreditError
from stepcredit_protocol.records import EvalRecord, SavedFile
from stepcredit_services.local.redis_server import embedded_redis
from tests.support import make_job

JOB = make_job("m")


def saved(update):
    return SavedFile(update=update, path=f"/c/{update}")


def evaluation(update):
    figures = {"success_rate": 0, "score": None, "reward": 0, "tasks": 1, "left_out": 0}
    return EvalRecord(update=update, split="eval", categories={}, path="", **figures)


def test_only_one_of_many_claims_wins(store):
    job = store.submit(JOB)
    with ThreadPoolExecutor(8) as pool:
        leases = list(pool.map(lambda _: Lease.claim(store, job.id), range(8)))
    assert [lease.attempt for lease in leases if lease] == [1]
    assert store.counters(keys.STATES) == {"queued": 0, "running": 1}


def test_one_idempotency_key_makes_one_job(store):
    with ThreadPoolExecutor(8) as pool:
        ids = set(pool.map(lambda _: store.submit(JOB, "key").id, range(8)))
    assert list(ids) == store.active()
    with pytest.raises(Conflict):
        store.submit(make_job("other"), "key")


def test_an_attempt_that_lost_its_lease_writes_nothing_more(store):
    job = store.submit(JOB)
    old = Lease.claim(store, job.id)
    store.redis.delete(keys.JobKeys(job.id).lease)  # as when it expires
    assert Lease.claim(store, job.id) is None
    Lease.expire(store, job.id)
    assert Lease.claim(store, job.id).attempt == 2
    for write in (old.renew, old.rewind, lambda: old.add_checkpoint(saved(1), 2), old.release):
        with pytest.raises(LeaseLost):
            write()
    assert store.series(job.id, "checkpoints", SavedFile, 0, 9).items == []
    assert store.job(job.id).state == "running"


def test_resuming_supersedes_what_follows_the_checkpoint(store):
    job = store.submit(JOB)
    lease = Lease.claim(store, job.id)
    for update in (0, 2, 3):
        lease.add_evaluation(evaluation(update))
    assert [lease.add_checkpoint(saved(update), 1) for update in (1, 2)] == [[], [saved(1)]]
    store.cancel(job.id)
    store.resume(job.id)
    assert Lease.claim(store, job.id).rewind() == [saved(2)]
    record = store.job(job.id)
    assert (record.update, [result.update for result in record.evals]) == (2, [0, 2])


def test_crashes_are_bounded_and_progress_resets_the_count(store):
    job = store.submit(JOB)
    for attempt in range(1, 6):
        lease = Lease.claim(store, job.id)
        if attempt == 3:
            lease.add_checkpoint(saved(1), 2)
        lease.crash("The process of the learner died.")
    record = store.job(job.id)
    assert (record.state, record.attempt, store.active()) == ("failed", 5, [])
    assert record.error == "Gave up after 3 tries. The process of the learner died."


def test_a_newer_format_is_refused_by_name(store, redis_url):
    store.redis.set(keys.FORMAT, 2)
    with pytest.raises(StepcreditError, match="format 2"):
        RunStore(redis_url)


def test_an_accepted_job_survives_a_killed_redis():
    with tempfile.TemporaryDirectory() as name:
        with embedded_redis(Path(name), Path(name, "s")) as url:
            store = RunStore(url)
            job = store.submit(JOB)
            psutil.Process(store.redis.info()["process_id"]).kill()
        with embedded_redis(Path(name), Path(name, "t")) as url:
            assert RunStore(url).job(job.id) == job
