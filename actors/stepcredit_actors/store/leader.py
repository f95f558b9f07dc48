"""Which scheduler starts jobs. The others stand by.

Leases keep a job from running twice. One leader keeps capacity from being given out twice.
"""

from typing import Any

from stepcredit_actors.store import keys
from stepcredit_actors.store.jobs import RunStore
from stepcredit_protocol.capacity import Capacity

LEADER_SECONDS = 15


class Leadership:
    def __init__(self, store: RunStore, name: str) -> None:
        """No two live schedulers share a `name`, so one that restarts goes on at once."""
        self._redis = store.redis
        self._name = name

    def held(self) -> bool:
        return bool(self._redis.get(keys.LEADER) == self._name)

    def take(self, capacity: Capacity | None) -> bool:
        """Become the leader or stay it, and publish the capacity, unless another leads."""

        def transaction(pipe: Any) -> bool:
            if pipe.get(keys.LEADER) not in (None, self._name):
                return False
            pipe.multi()
            pipe.set(keys.LEADER, self._name, ex=LEADER_SECONDS)
            pipe.set(keys.CAPACITY, capacity.model_dump_json() if capacity else "")
            return True

        return bool(self._redis.transaction(transaction, keys.LEADER, value_from_callable=True))

    def give_up(self) -> None:
        def transaction(pipe: Any) -> None:
            if pipe.get(keys.LEADER) == self._name:
                pipe.multi()
                pipe.delete(keys.LEADER)

        self._redis.transaction(transaction, keys.LEADER)
