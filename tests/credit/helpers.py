"""Small ways to write episodes, shared by the credit tests."""

import json
import random
from pathlib import Path

import numpy as np

from stepcredit.credit import assign_credit

DATA = Path(__file__).parent / "data"
ROLLOUTS = DATA / "rollouts.jsonl"


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def episode(path, reward=0.0, *, end=None, group="g", cost=0.0, invalid=(), **fields):
    """An episode through the states of `path`, paid `reward` at its last step.

    Each action is named after the state that it leads to.
    """
    states = path.split() if isinstance(path, str) else list(path)
    end = end or ("success" if reward > 0 else "failure")
    steps = [
        {"state": state, "action": f"to {after}", "reward": -cost, "valid": index not in invalid}
        for index, (state, after) in enumerate(zip(states, [*states[1:], end], strict=True))
    ]
    steps[-1]["reward"] += reward
    return {"group": group, "end": end, "steps": steps, "final_state": end, **fields}


def random_batch(seed, *, groups=3, size=6, states=6, length=9):
    """Walks with loops, step costs, invalid steps and every kind of end."""
    rng = random.Random(seed)
    batch = []
    for group in range(groups):
        cost = rng.choice([0, 0.1])
        for _ in range(rng.randint(1, size)):
            path = ["s0", *(f"s{rng.randrange(states)}" for _ in range(rng.randrange(length)))]
            end = rng.choice(["success", "failure", "truncated"])
            line = episode(path, 10 * (end == "success"), end=end, group=f"g{group}", cost=cost)
            line["final_state"] = f"s{rng.randrange(states + 2)}"
            for step in line["steps"]:
                step.update(action=f"a{rng.randrange(3)}", valid=rng.random() > 0.1)
            batch.append(line)
    return batch


def walks(seed, *, groups=3, size=8, length=12, cost=0.0):
    """Random play along a row of rooms, won in the last. The keys are the whole state."""
    rng = random.Random(seed)
    batch = []
    for number in range(groups * size):
        rooms = [0]
        while len(rooms) <= length and rooms[-1] < 4:
            rooms.append(max(rooms[-1] + rng.choice([-1, 1]), 0))
        *path, final = (f"You are in room {room}." for room in rooms)
        won = rooms[-1] == 4
        end = "success" if won else "truncated"
        line = episode(path, 10 * won, end=end, group=f"g{number // size}", cost=cost)
        line["steps"][-1]["action"] = f"to {final}"
        batch.append(line | {"final_state": final})
    return batch


def offline(method):
    """The options with which `method` loads no model."""
    return {"semantic_weight": 0} if method == "gepo" else {}


def advantages(episodes, method="gated-bepo", **options):
    """All steps' advantages in one array."""
    return np.concatenate(assign_credit(episodes, method, **offline(method) | options).advantages)
