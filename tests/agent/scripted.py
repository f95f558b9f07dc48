"""Environments for the agent's tests, in a module that is light to import."""


class Script:
    """Shows the given observations in turn, and is won by the action `win`."""

    def __init__(self, observations, info=None):
        self.observations, self.info = observations, info or {}

    def reset(self, seed=None, options=None):
        self.at = 0
        return self.observations[0], self.info

    def step(self, action):
        self.at += 1
        won, last = action == "win", self.at == len(self.observations) - 1
        return self.observations[self.at], float(won), won, last, self.info


class OneList:
    def __init__(self, offset):
        self.offset = offset

    def num_tasks(self, split):
        return 9

    def reset(self, seed=None, options=None):
        return f"task {seed + self.offset * (options['split'] == 'eval')}", {}

    def step(self, action):
        return "", 0.0, True, False, {}
