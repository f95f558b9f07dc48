import asyncio

import pytest

from stepcredit_actors import calls


def test_a_call_that_is_never_answered_is_listed_and_then_counts_as_a_crash(monkeypatch):
    monkeypatch.setattr(calls, "STALL_SECONDS", 0.05)
    listed = []

    async def hang():
        listed.extend(calls.unanswered()[0])
        await asyncio.Event().wait()

    with pytest.raises(calls.RoleLost, match="The learner gave no answer"):
        asyncio.run(calls.answer("learner", hang()))
    assert (listed, calls.unanswered()[0]) == (["learner"], [])
