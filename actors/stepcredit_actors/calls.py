"""Waiting for an actor: with a deadline, and with errors that name the role."""

import asyncio
import logging
from collections.abc import Awaitable
from typing import Any

from ray.exceptions import RayError, RayTaskError

from stepcredit_protocol.errors import StepcreditError, summarize

STALL_SECONDS = 4 * 3600
_CRASH_ROLES = {
    "learner": "learner",
    "inference actor": "inference",
    "graph builder": "graph_builder",
    "environment worker": "env_worker",
    "storage": "storage",
}

logger = logging.getLogger(__name__)


class RoleLost(StepcreditError):
    """A process died or stalled, or its storage failed. Another attempt may succeed."""

    def __init__(self, message: str, role: str = "") -> None:
        super().__init__(message)
        self.role = role


def blamed(error: Exception) -> str:
    """Which of the store's CRASH_ROLES an error counts under."""
    if isinstance(error, RoleLost):
        return _CRASH_ROLES.get(error.role, "other")
    return "storage" if isinstance(error, OSError) else "other"


async def answer(role: str, pending: Awaitable[Any]) -> Any:
    try:
        return await asyncio.wait_for(asyncio.ensure_future(pending), STALL_SECONDS)
    except RayTaskError as error:
        if isinstance(error.cause, StepcreditError):
            raise error.cause from None
        logger.error("The %s raised:\n%s", role, error)
        message = f"The {role} failed: {summarize(error.cause)}"
        if isinstance(error.cause, OSError):
            raise RoleLost(message, "storage") from None
        lost = isinstance(error.cause, RayError)
        raise (RoleLost(message) if lost else StepcreditError(message)) from None
    except RayError as error:
        logger.error("The %s died:\n%s", role, error)
        memory = " It ran out of memory." if "OutOfMemory" in type(error).__name__ else ""
        raise RoleLost(f"The process of the {role} died.{memory}", role) from None
    except TimeoutError:
        raise RoleLost(f"The {role} gave no answer for {STALL_SECONDS // 3600} hours.") from None
