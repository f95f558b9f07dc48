"""The rollout format: JSON Lines, an episode a line."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

End = Literal["success", "failure", "truncated"]

ROLLOUT_FORMAT = 1
"""Runs write this under `stepcredit_format` in every line that they save."""


class Step(BaseModel):
    """One action, the state that it was taken in, and what it earned."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    state: str
    action: str
    reward: float
    valid: bool = True
    observation: str | None = None


class Episode(BaseModel):
    """One rollout. Episodes with the same `group` began the same task from the same start."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    group: str
    end: End
    steps: list[Step] = Field(min_length=1)
    task: str | None = None
    final_state: str | None = None
    score: float | None = None
