"""What the operator decides about a service."""

import ipaddress
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Allowances(BaseModel):
    """What a job that arrives over REST may name, beyond what is installed."""

    model_config = ConfigDict(frozen=True)

    everything: bool = False
    code: list[str] = []
    """`module:name` references."""
    data: list[str] = []
    """Folders, and URLs with what lies under them."""
    secrets: list[str] = []


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True)

    home: Path
    host: str = "127.0.0.1"
    port: int = Field(0, ge=0, le=65535)
    redis_url: str | None = None
    ray_address: str | None = None
    token: str | None = Field(None, repr=False)
    public_metrics: bool = False
    allow: Allowances = Allowances()
    new_jobs_only: bool = False
    """Leave alone the jobs that an earlier service left in the queue."""

    @property
    def storage(self) -> str:
        return str(self.home / "jobs")

    @model_validator(mode="after")
    def _token_beyond_loopback(self) -> Self:
        if not self.token and not is_loopback(self.host):
            raise ValueError(f"Listening on {self.host} needs a token. Set STEPCREDIT_TOKEN")
        return self
