"""Environments with an expert, in a module that is light to import."""

import numpy as np


class Desk:
    """A conversation with a system prompt and tools, which is won at the third step."""

    def __init__(self, says="go on"):
        self.says = says

    def reset(self, seed=None, options=None):
        self.at = 0
        info = {
            "system": "Be brief.",
            "tools": [{"name": "look"}],
            "legal_actions": ["go on", "no"],
        }
        return [{"role": "user", "content": f"Ticket {seed}"}], info

    def step(self, action):
        self.at += 1
        said, won = [{"role": "tool", "content": f"Result {self.at}"}], self.at == 3
        return said, float(won), won, False, {"legal_actions": ["go on", "stop"]}

    def expert(self):
        return self.says


class Gallery(Desk):
    def reset(self, seed=None, options=None):
        super().reset(seed)
        return "Look.", self.picture()

    def step(self, action):
        _, *rest, _ = super().step(action)
        return "Look again.", *rest, self.picture()

    def picture(self):
        return {"image": np.full((32, 32, 3), 40 * self.at, np.uint8)}
