"""The episode that the terminal shows when training ends."""

from stepcredit_protocol.rollout import Episode
from stepcredit_services.cli.summary import _episode


def shown(observation):
    step = {"state": "s", "observation": observation, "action": "left", "reward": 1}
    return _episode(Episode.model_validate({"group": "g", "end": "success", "steps": [step]}))


def test_a_grid_keeps_its_rows_and_columns():
    assert shown(" ###\n#P  #\r\n\n#####\n") == [
        "   ###",
        "  #P  #",
        "  #####",
        "    > left",
        "  Success after 1 step.",
    ]


def test_a_long_observation_is_cut_both_ways_and_cannot_steer_the_terminal():
    rows = shown("\x1b[2J\n" + ("x" * 500 + "\n") * 50)[:-2]
    assert rows == ["   [2J", *["  " + "x" * 200 + " …"] * 11, "  …"]
