import time

from stepcredit.envs.errand import Errand


class SlowErrand(Errand):
    """Four steps, of 200 ms each."""

    def __init__(self):
        super().__init__(max_steps=4)

    def step(self, action):
        time.sleep(0.2)
        return super().step(action)
