"""Environments: the contract, and building one by name."""

from stepcredit.envs.contract import Environment
from stepcredit.envs.registry import make_env

__all__ = ["Environment", "make_env"]
