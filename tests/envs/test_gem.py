"""examples/gem, on the real package, with a stepcredit that has no extras."""

import json
import subprocess

import pytest

from tests.envs.outside import needs_outside, outside
from tests.support import ROOT

pytestmark = [pytest.mark.slow, needs_outside]


def run(*command, typed=""):
    result = subprocess.run(
        command, input=typed, capture_output=True, text=True, cwd=ROOT / "examples/gem"
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_sokoban_passes_the_check():
    flags = "--set", "actions=[up, down, left, right]", "--tasks", "5", "--json"
    report = json.loads(run(outside("stepcredit"), "env", "check", "gem_env:Gem", *flags))
    assert [check["status"] for check in report["checks"]] == ["pass"] * 7 + ["skip"]


def test_the_number_that_gem_drew_wins():
    command = "env", "play", "gem_env:Gem", "--set", "id=game:GuessTheNumber-v0-easy"
    script = (
        "import gem, gem_env; game = gem.make('game:GuessTheNumber-v0-easy'); game.reset(seed=0);"
        "print(gem_env.parse(rf'Not \\boxed{{0}} but \\boxed{{{game.game_number}}}')[0])"
    )
    answer = int(run(outside("python"), "-c", script))
    typed = f"{answer % 10 + 1}\n{answer}\n"
    episode = json.loads(run(outside("stepcredit"), *command, typed=typed))
    assert (episode["end"], [step["reward"] for step in episode["steps"]]) == ("success", [0, 1])
