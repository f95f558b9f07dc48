"""A GEM game as a stepcredit environment. It needs `pip install gem-llm`.

From this folder:

    stepcredit env play gem_env:Gem --set id=game:Sokoban-v0-easy
    stepcredit train job.yaml
"""

import re

import gem

BOXED = re.compile(r"\\boxed\{([^{}]*)\}")


class Gem:
    # GEM seeds the global generators, so each instance needs a process of its own.
    isolated = True

    def __init__(self, id="game:Sokoban-v0-easy", actions=None):
        """`actions` lists the game's moves, for `agent.actions: choice`."""
        self.game = gem.make(id)
        self.actions = actions and [str(action) for action in actions]

    def reset(self, seed=None, options=None):
        # GEM has no splits. Training and evaluation use different seeds anyway.
        rules, info = self.game.reset(seed=seed)
        return info["suffix"], {"task": rules, "legal_actions": self.actions}

    def step(self, action):
        feedback, reward, terminated, truncated, info = self.game.step(f"\\boxed{{{action}}}")
        board = info["suffix"]
        info = {
            # The feedback counts turns, so it would never repeat. In a game that has no board,
            # such as GuessTheNumber, build the key from what the feedback has revealed.
            "state": board,
            # A game that runs out of turns ends too, and may pay a part of the reward.
            "success": terminated and not truncated and reward >= 1,
            "legal_actions": self.actions,
        }
        return f"{feedback}\n{board}", reward, terminated, truncated, info


def parse(reply):
    """For `agent.parser`: GEM's rules ask for the move in a box."""
    moves = BOXED.findall(reply)
    return (moves[-1], True) if moves else ("", False)
