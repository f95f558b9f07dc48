import random
import re

import pytest

from stepcredit.envs import make_env
from stepcredit_protocol.errors import InputError


def start(seed, split="train", **options):
    env = make_env("errand", **options)
    return env, *env.reset(seed=seed, options={"split": split})


def plan(observation, task):
    thing, source, target = re.fullmatch(
        r"Move the (\w+) from the (\w+) to the (\w+)\.", task
    ).groups()
    walk = [] if f"at the {source}." in observation else [f"go to the {source}"]
    return [*walk, f"take the {thing}", f"go to the {target}", f"put down the {thing}"]


@pytest.mark.parametrize("split", ["train", "eval"])
def test_every_task_is_won_by_its_plan_and_only_the_win_pays(split):
    for seed in range(200):
        env, observation, info = start(seed, split)
        assert sum(action.startswith("go") for action in info["legal_actions"]) == 2
        results = []
        for action in plan(observation, info["task"]):
            assert action in info["legal_actions"]
            _, reward, terminated, truncated, info = env.step(action)
            results.append((reward, terminated, truncated))
        assert set(results[:-1]) == {(0, False, False)}
        assert results[-1] == (10, True, False)


def test_no_evaluation_goal_occurs_in_training():
    goals = {s: {start(seed, s)[2]["task"] for seed in range(4000)} for s in ("train", "eval")}
    assert not goals["train"] & goals["eval"]
    assert (len(goals["train"]), len(goals["eval"])) == (336, 112)


def test_the_first_evaluation_tasks_are_distinct():
    infos = [start(seed, "eval")[2] for seed in range(128)]
    assert len({repr((i["task"], i["state"], i["legal_actions"])) for i in infos}) == 128


def test_random_play_seldom_wins_and_ends_within_eight_steps():
    draw, wins = random.Random(0), 0
    for seed in range(500):
        env, _, info = start(seed)
        for step in range(1, 9):
            _, _, won, truncated, info = env.step(draw.choice(info["legal_actions"]))
            assert truncated == (step == 8 and not won)
            if won:
                break
        wins += won
    assert 0.02 < wins / 500 < 0.25


def test_an_illegal_action_changes_nothing():
    env, observation, info = start(0)
    after, *_, later = env.step("fly away")
    assert (after, later["state"]) == (f"Nothing happens. {observation}", info["state"])


def test_options_make_it_harder():
    _, _, info = start(0, places=6, name_source=False)
    assert sum(action.startswith("go") for action in info["legal_actions"]) == 5
    assert "from" not in info["task"]

    env, observation, info = start(0, containers=True, key_hides_held=True)
    *walk, take, _, _ = plan(observation, info["task"])
    for action in walk:
        observation, *_, info = env.step(action)
    assert "closed box" in observation
    assert take not in info["legal_actions"]
    env.step(info["legal_actions"][-1])
    observation, *_, info = env.step(take)
    assert "You hold the" in observation
    assert "hold" not in info["state"]


def test_bad_options_are_named():
    with pytest.raises(InputError, match=r"env\.options\.places.*8"):
        make_env("errand", places=9)
    with pytest.raises(InputError, match="Did you mean 'places'"):
        make_env("errand", place=4)
