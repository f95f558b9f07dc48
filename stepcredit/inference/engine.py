"""What the rest of stepcredit needs from an inference engine."""

from typing import Protocol

from stepcredit.inference.usage import Usage
from stepcredit.sampling import Reply, Request, Weights


class Engine(Protocol):
    async def generate(self, request: Request) -> Reply:
        """Sample one reply, all of it with one version of the weights."""

    async def load(self, weights: Weights) -> str:
        """Switch to `weights`, and return the fingerprint of what the engine then holds."""

    def usage(self) -> Usage:
        """The work since the last call."""
