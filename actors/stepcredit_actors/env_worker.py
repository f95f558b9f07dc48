"""The environment worker: plays episodes, asking the inference actors for replies."""

from collections.abc import Sequence
from typing import Any

from stepcredit.agent.trajectory import Assignment, Outcome
from stepcredit.sampling import Reply, Request
from stepcredit.schedule import Survey
from stepcredit_actors.calls import answer
from stepcredit_actors.process import prepare_process
from stepcredit_protocol.job import JobSpec


class EnvWorker:
    async def start(self, job: JobSpec, replicas: Sequence[Any]) -> None:
        prepare_process()
        from stepcredit.agent.player import Player

        self._player = Player(job)
        self._replicas = replicas

    async def survey(self, splits: Sequence[str]) -> Survey:
        return await self._player.survey(splits)

    async def play(self, assignment: Assignment, isolated: bool) -> Outcome:
        replica = self._replicas[assignment.replica]

        async def generate(request: Request) -> Reply:
            reply: Reply = await answer("inference actor", replica.generate.remote(request))
            return reply

        return await self._player.play(assignment, generate, isolated=isolated)

    async def close(self) -> None:
        await self._player.close()
