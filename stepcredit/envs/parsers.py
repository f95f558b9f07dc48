"""The papers' rules for a well-formed reply, for use as `agent.parser`.

As there, a reply that breaks a rule is penalised, but an action that it holds is still played.
"""

import re

_ACTION = re.compile(r"<action>(.*?)</action>", re.DOTALL | re.IGNORECASE)
_CHINESE = re.compile(r"[\u4e00-\u9fff]")
_DIRECTIONS = ("up", "down", "left", "right")
_SEARCH_TAGS = ("search", "answer")


def parse_action(reply: str) -> tuple[str, bool]:
    """ALFWorld and WebShop: both pairs of tags, and no Chinese characters."""
    action = _action(reply)
    return action or "", action is not None and _thinks(reply) and not _CHINESE.search(reply)


def parse_move(reply: str) -> tuple[str, bool]:
    """Sokoban: both pairs of tags, and a direction anywhere in the action."""
    action = _action(reply) or ""
    direction = next((name for name in _DIRECTIONS if name in action), "")
    return direction, bool(direction) and _thinks(reply)


def parse_search(reply: str) -> tuple[str, bool]:
    """Search QA: exactly one search or one answer. Of both, the search is played."""
    opened = sum(reply.lower().count(f"<{tag}>") for tag in _SEARCH_TAGS)
    for tag in _SEARCH_TAGS:
        if found := re.search(rf"<{tag}>(.*?)</{tag}>", reply, re.DOTALL | re.IGNORECASE):
            return f"<{tag}>{found[1].strip()}</{tag}>", opened == 1
    return "", False


def _action(reply: str) -> str | None:
    found = _ACTION.search(reply)
    return found[1].strip().lower() if found else None


def _thinks(reply: str) -> bool:
    return "<think>" in reply and "</think>" in reply
