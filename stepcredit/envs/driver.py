"""Calling an environment from async code, with a deadline on every call."""

import asyncio
import contextlib
import inspect
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from stepcredit.envs.contract import EnvCrash, Transition, read_finish, read_reset, read_step
from stepcredit.envs.registry import make_env, reveal_secrets, secret_names
from stepcredit_protocol.errors import summarize
from stepcredit_protocol.job import EnvSpec

FINISH_TRIES = 3


class _Thread:
    """Runs calls in order. A daemon, so that a call that hangs can be abandoned."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._calls = queue.SimpleQueue()
        threading.Thread(target=self._work, name="environment", daemon=True).start()

    def submit(self, call: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        self._calls.put((call, future))
        return future

    def stop(self) -> None:
        self._calls.put(None)

    def _work(self) -> None:
        for call, future in iter(self._calls.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call())
                except BaseException as error:  # sys.exit() in an environment is a crash too
                    future.set_exception(RuntimeError(summarize(error)) if _fatal(error) else error)


def _fatal(error: BaseException) -> bool:
    """Whether asyncio would stop its loop, or hang, on being handed `error`."""
    return isinstance(error, StopIteration) or not isinstance(error, Exception)


class EnvDriver:
    """One environment instance, on a thread of its own so that it holds up no other episode."""

    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec
        self._thread = _Thread()
        self._env: Any = None
        self.seconds = 0.0
        """Time spent in the environment's calls."""

    async def num_tasks(self, split: str) -> int | None:
        if not hasattr(await self._instance(), "num_tasks"):
            return None
        count = await self._call("num_tasks", lambda: self._env.num_tasks(split))
        if count is not None and (not hasattr(count, "__index__") or count < 1):
            raise EnvCrash(f"num_tasks({split!r}) must return a count above 0, not {count!r}.")
        return None if count is None else int(count)

    async def reset(self, seed: int, split: str, episode_seed: int) -> Transition:
        env, options = await self._instance(), {"split": split, "episode_seed": episode_seed}
        return read_reset(await self._call("reset", lambda: env.reset(seed=seed, options=options)))

    async def step(self, action: str) -> Transition:
        return read_step(await self._call("step", lambda: self._env.step(action)))

    async def finish(self, reason: str) -> tuple[float, dict[str, Any]]:
        """The closing reward. A judge that fails is asked again, which saves the episode."""
        if not hasattr(self._env, "finish"):
            return 0.0, {}
        for _ in range(FINISH_TRIES - 1):
            with contextlib.suppress(EnvCrash):
                return read_finish(await self._call("finish", lambda: self._env.finish(reason)))
        return read_finish(await self._call("finish", lambda: self._env.finish(reason)))

    async def close(self) -> None:
        if hasattr(self._env, "close"):
            with contextlib.suppress(EnvCrash):
                await self._call("close", self._env.close)
        self._thread.stop()

    async def _instance(self) -> Any:
        if self._env is None:
            options = reveal_secrets(self._spec.options)
            self._env = await self._call("__init__", lambda: make_env(self._spec.name, **options))
        return self._env

    async def _call(self, method: str, call: Callable[[], Any]) -> Any:
        started = time.perf_counter()
        try:
            async with asyncio.timeout(self._spec.timeout) as deadline:
                answer = await asyncio.wrap_future(self._thread.submit(call))
                return await answer if inspect.isawaitable(answer) else answer
        except (Exception, SystemExit) as error:
            if not deadline.expired():
                raise EnvCrash(self._redact(f"{method}() failed: {summarize(error)}")) from None
            self._thread.stop()
            self._thread = _Thread()
            raise EnvCrash(
                f"{method}() took more than env.timeout, {self._spec.timeout:g} s."
            ) from None
        finally:
            self.seconds += time.perf_counter() - started

    def _redact(self, message: str) -> str:
        for name in secret_names(self._spec.options):
            if secret := reveal_secrets({"secret": name}):
                message = message.replace(secret, f"<{name}>")
        return message
