"""The separate Python environment that holds OpenEnv and GEM; see requirements.txt."""

import os
from pathlib import Path

import pytest

VARIABLE = "STEPCREDIT_TEST_ENVS_VENV"

needs_outside = pytest.mark.skipif(
    not os.environ.get(VARIABLE), reason=f"{VARIABLE} does not name a venv with OpenEnv and GEM"
)


def outside(program):
    return str(Path(os.environ[VARIABLE]).absolute() / "bin" / program)
