"""The trainer actor: one attempt at one job, for as long as it holds the lease."""

import asyncio
import contextlib
import logging
import os
import threading
import time

from redis import RedisError

from stepcredit.storage import write_file
from stepcredit_actors.calls import RoleLost, blamed
from stepcredit_actors.loop import TrainingLoop
from stepcredit_actors.placement import Placement
from stepcredit_actors.process import prepare_process
from stepcredit_actors.store.jobs import RunStore
from stepcredit_actors.store.lease import LEASE_SECONDS, Lease, LeaseLost
from stepcredit_actors.team import Team
from stepcredit_protocol.capacity import Capacity
from stepcredit_protocol.errors import InputError, StepcreditError, summarize
from stepcredit_protocol.job import JobSpec

logger = logging.getLogger(__name__)


class Trainer:
    _attempt: asyncio.Task[None] | None = None

    async def run(
        self, redis_url: str, storage: str, job_id: str, attempt: int, capacity: Capacity
    ) -> None:
        """Returns when the attempt has ended. A scheduler that takes over calls it again."""
        self._attempt = self._attempt or asyncio.create_task(
            self._run(redis_url, storage, job_id, attempt, capacity)
        )
        await asyncio.shield(self._attempt)

    async def _run(
        self, redis_url: str, storage: str, job_id: str, attempt: int, capacity: Capacity
    ) -> None:
        prepare_process()
        store = RunStore(redis_url)
        lease = Lease(store, job_id, attempt)
        threading.Thread(target=_hold, args=(lease,), name="lease", daemon=True).start()
        with contextlib.suppress(LeaseLost):
            try:
                lease.succeed(
                    await _train(store.job(job_id).spec, lease, f"{storage}/{job_id}", capacity)
                )
            except InputError as error:
                lease.fail(str(error), "input")
            except (RoleLost, OSError, RedisError) as error:
                lease.crash(summarize(error), blamed(error))
            except StepcreditError as error:
                lease.fail(str(error), "runtime")
            except Exception as error:
                logger.exception("Job %s failed", job_id)
                lease.fail(f"The trainer failed: {summarize(error)}", "runtime")


async def _train(job: JobSpec, lease: Lease, folder: str, capacity: Capacity) -> str:
    await asyncio.to_thread(
        write_file, f"{folder}/job.json", job.model_dump_json(indent=2).encode()
    )
    placement = Placement(job, capacity)
    await placement.ready()
    loop = TrainingLoop(job, Team(job, placement), lease, f"{folder}/attempt-{lease.attempt}")
    return await loop.run()


def _hold(lease: Lease) -> None:
    """Renew the lease. Once it is gone, exit, which frees the actors even with no scheduler."""
    renewed = time.monotonic()
    with contextlib.suppress(LeaseLost):
        while time.monotonic() - renewed < LEASE_SECONDS:
            with contextlib.suppress(RedisError):
                lease.renew()
                renewed = time.monotonic()
            time.sleep(LEASE_SECONDS / 10)
    os._exit(0)
