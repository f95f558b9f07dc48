"""Real OpenEnv servers on the listening socket whose descriptor is the argument."""

import socket
import sys

import uvicorn
from fastapi import FastAPI
from fastapi.responses import PlainTextResponse
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app


class Add(Action):
    amount: int


class Scale(Action):
    amount: int
    times: int


class Total(Observation):
    total: int
    legal_actions: list[int]


class Counter(Environment):
    """Count from the seed to three more than the seed."""

    SUPPORTS_CONCURRENT_SESSIONS = True
    state = State()

    def reset(self, seed=None, split="train", goal=3):
        self.total, self.goal = seed, seed + goal
        task = f"Count to {self.goal} in {split}."
        return Total(total=self.total, legal_actions=[1, 2], metadata={"task": task})

    def step(self, action):
        if action.amount == 13:
            raise RuntimeError("unlucky")
        if action.amount == 14:
            return Total(total="a fault of the server's own", legal_actions=[])
        self.total += action.amount * getattr(action, "times", 1)
        done, won = self.total >= self.goal, self.total == self.goal
        return Total(total=self.total, legal_actions=[1, 2], done=done, reward=won or None)


def guarded(app, token):
    async def serve(scope, receive, send):
        if (b"authorization", f"Bearer {token}".encode()) in scope["headers"]:
            await app(scope, receive, send)
        else:
            await PlainTextResponse("Who is there?", 401)(scope, receive, send)

    return serve


app = FastAPI()
app.mount("/many", create_fastapi_app(Counter, Add, Total, max_concurrent_envs=16))
app.mount("/single", create_fastapi_app(Counter, Add, Total, max_concurrent_envs=1))
app.mount("/fields", create_fastapi_app(Counter, Scale, Total, max_concurrent_envs=16))
app.mount("/locked", guarded(create_fastapi_app(Counter, Add, Total), "sesame"))
listener = socket.socket(fileno=int(sys.argv[1]))
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
