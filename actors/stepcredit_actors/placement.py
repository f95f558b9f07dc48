"""Where a job's actors run: one placement group for all its roles."""

import asyncio
from collections import Counter
from typing import Any

import ray
from ray.util.placement_group import placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from stepcredit_actors.calls import RoleLost
from stepcredit_protocol.errors import InputError
from stepcredit_protocol.job import ResourceSpec

# The roles take turns on the cores, so Ray's CPU figure only bounds how many share a node.
ACTOR_CPUS = 0.125
PLACEMENT_SECONDS = 600

Bundle = dict[str, float]


class Placement:
    """Bundle 0 is the learner's. With `colocate`, the first replica shares it."""

    def __init__(self, resources: ResourceSpec) -> None:
        capacity = ray.cluster_resources()
        gpu = {"GPU": 1.0} if capacity.get("GPU") else {}
        self._shared = resources.colocate
        models = resources.inference + (not resources.colocate)
        self._bundles: list[Bundle] = [{"CPU": ACTOR_CPUS, **gpu} for _ in range(models)]
        self._bundles[0]["CPU"] *= 1 + resources.colocate
        self._bundles += [{"CPU": ACTOR_CPUS} for _ in range(1 + resources.env_workers)]
        self._models = models
        demand = sum(map(Counter, self._bundles), Counter[str]())
        for kind, needed in demand.items():
            if needed > capacity.get(kind, 0):
                raise InputError(
                    f"resources: the job needs {needed:g} {kind}s, and the cluster has "
                    f"{capacity.get(kind, 0):g}. Each actor takes {ACTOR_CPUS} CPUs, and each "
                    "inference replica takes a GPU where there are any."
                )
        self._group = placement_group(self._bundles)

    async def ready(self) -> None:
        if not await asyncio.to_thread(self._group.wait, PLACEMENT_SECONDS):
            raise RoleLost(f"Ray found no room for {self._bundles} in {PLACEMENT_SECONDS} s.")

    def learner(self, actor: type) -> Any:
        return self._spawn(actor, 0)

    def replica(self, actor: type, number: int) -> Any:
        return self._spawn(actor, number + (not self._shared), max_concurrency=100_000)

    def graph_builder(self, actor: type) -> Any:
        return self._spawn(actor, self._models)

    def env_worker(self, actor: type, number: int) -> Any:
        return self._spawn(actor, self._models + 1 + number, max_concurrency=100_000)

    def _spawn(self, actor: type, bundle: int, **options: Any) -> Any:
        gpus = self._bundles[bundle].get("GPU", 0) / (2 if self._shared and bundle == 0 else 1)
        strategy = PlacementGroupSchedulingStrategy(self._group, bundle)
        settings = {"num_cpus": ACTOR_CPUS, "num_gpus": gpus, "scheduling_strategy": strategy}
        return ray.remote(actor).options(**settings, **options).remote()
