"""The inference actor: one replica of the sampler."""

from stepcredit.inference.engine import Engine
from stepcredit.inference.usage import Usage
from stepcredit.sampling import Reply, Request, Weights
from stepcredit_actors.process import prepare_process
from stepcredit_protocol.job import JobSpec


class InferenceActor:
    async def start(self, job: JobSpec) -> None:
        prepare_process(sharers=job.resources.inference + (job.rollout.max_staleness > 0))
        from stepcredit.inference.transformers_engine import TransformersEngine

        self._engine: Engine = TransformersEngine(job)

    async def generate(self, request: Request) -> Reply:
        return await self._engine.generate(request)

    async def usage(self) -> Usage:
        return self._engine.usage()

    async def load(self, weights: Weights) -> str:
        return await self._engine.load(weights)
