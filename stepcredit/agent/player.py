"""An environment worker's job: many episodes at once, on instances that are reused."""

import difflib
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from stepcredit.agent.agent import Agent, PromptTooLong
from stepcredit.agent.trajectory import Assignment, Outcome
from stepcredit.envs.contract import EnvCrash, Transition
from stepcredit.envs.driver import EnvDriver
from stepcredit.sampling import Generate
from stepcredit_protocol.errors import InputError
from stepcredit_protocol.job import JobSpec

EPISODE_TRIES = 3


class Player:
    def __init__(self, job: JobSpec) -> None:
        self._job = job
        self._agent = Agent(job)
        self._idle: list[EnvDriver] = []

    async def play(self, assignment: Assignment, generate: Generate) -> Outcome:
        """A crashed episode starts again on a new instance, and is left out if that keeps on."""
        failures: list[str] = []
        while len(failures) < EPISODE_TRIES:
            try:
                async with self._borrow() as env:
                    trajectory = await self._agent.play(env, assignment, generate)
                return Outcome(assignment, trajectory, tuple(failures))
            except PromptTooLong as error:
                return Outcome(assignment, None, (*failures, str(error)))
            except EnvCrash as error:
                failures.append(str(error))
        return Outcome(assignment, None, tuple(failures))

    async def survey(self, splits: Sequence[str]) -> dict[str, int | None]:
        """Check that each split can be played, and return its number of tasks if it has one."""
        agent, context = self._job.agent, self._agent.chat.context
        if context is not None and agent.max_prompt_tokens + agent.max_reply_tokens > context:
            raise InputError(
                f"{self._job.model.name} holds {context} tokens, but agent.max_prompt_tokens "
                f"({agent.max_prompt_tokens}) and agent.max_reply_tokens "
                f"({agent.max_reply_tokens}) add up to more. Lower them."
            )
        for _ in range(EPISODE_TRIES):
            try:
                return {split: await self._survey(split) for split in splits}
            except EnvCrash as error:
                cause = error
        raise InputError(f"The environment {self._job.env.name} does not start: {cause}")

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().close()

    async def _survey(self, split: str) -> int | None:
        async with self._borrow() as first, self._borrow() as second:
            one, other = await first.reset(0, split, 0), await second.reset(0, split, 1)
            if _start(one) != _start(other):
                lines = difflib.ndiff(_start(one), _start(other))
                shown = " ".join(line[:200] for line in lines if line[0] in "+-")[:800]
                raise InputError(
                    f"The environment {self._job.env.name} starts differently for the same "
                    f"seed, so a group's episodes would play different tasks: {shown}"
                )
            self._agent.check_opening(one)
            return await first.num_tasks(split)

    @asynccontextmanager
    async def _borrow(self) -> AsyncIterator[EnvDriver]:
        env = self._idle.pop() if self._idle else EnvDriver(self._job.env)
        try:
            yield env
        except BaseException:
            await env.close()
            raise
        self._idle.append(env)


def _start(opening: Transition) -> list[str]:
    return f"{opening.text}\n{opening.state}\n{opening.info.get('task', '')}".splitlines()
