"""How long a real ALFWorld group of 8 × 50 steps takes to open in `stepcredit view`.

The episodes are random legal actions on the real engine, which wander over more states than an
agent's. Each opening starts a new server and a new browser context. `ratio` is the 2 s that it may
take, divided by the slowest time from navigation to the painted graph.
"""

import json
import random
import re
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

from playwright.sync_api import Browser

from benchmarks.browser import CHROMIUM, chromium
from benchmarks.samples import NO_SAMPLES, samples
from stepcredit.envs import make_env

EPISODES = 8
STEPS = 50
OPENINGS = 5
TARGET_SECONDS = 2.0
REASONING = "I should think about where the object may be. " * 20

_PAINTED = """async () => {
    const frame = () => new Promise(requestAnimationFrame);
    while (!document.querySelector(".node.chosen")) await frame();
    await frame();
    await frame();
    return performance.now() / 1000;
}"""


def run() -> dict[str, Any]:
    if (data := samples("alfworld")) is None:
        return NO_SAMPLES
    if find_spec("alfworld") is None or CHROMIUM is None:
        return {"ratio": None, "skipped": "this needs the alfworld extra, and chromium"}
    episodes = play(data)
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        (file := Path(folder, "group.json")).write_text(json.dumps(episodes))
        starts, opens = zip(*(_open(browser, file) for _ in range(OPENINGS)), strict=True)
    steps = [step for episode in episodes for step in episode["steps"]]
    return {
        "ratio": TARGET_SECONDS / max(opens),
        "steps": len(steps),
        "states": len({step["state"] for step in steps}),
        "open_seconds": median(opens),
        "slowest_open_seconds": max(opens),
        "command_start_seconds": median(starts),
    }


def play(data: Path) -> list[dict[str, Any]]:
    env, draw, episodes = make_env("alfworld", data=data), random.Random(0), []
    for _ in range(EPISODES):
        observation, info = env.reset(0, {"split": "valid_unseen"})
        task, won = info["task"], False
        steps: list[dict[str, Any]] = []
        while len(steps) < STEPS and not won:
            state, action = info.get("state", observation), draw.choice(info["legal_actions"])
            observation, reward, won, _, info = env.step(action)
            reply = f"{REASONING}<action>{action}</action>"
            steps.append({"state": state, "action": action, "reward": reward, "reply": reply})
        end = "success" if won else "truncated"
        episodes.append({"group": "game", "task": task, "end": end, "steps": steps})
    return episodes


def _open(browser: Browser, file: Path) -> tuple[float, float]:
    """Seconds until the command prints its address, and from there until the graph is painted."""
    started = time.perf_counter()
    command = [Path(sys.executable).with_name("stepcredit"), "view", file]
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as server:
        try:
            line = server.stderr.readline() if server.stderr else ""
            if (url := re.search(r"http://\S+", line)) is None:
                raise RuntimeError(f"stepcredit view did not start: {line}")
            ready = time.perf_counter() - started
            with browser.new_context(viewport={"width": 1400, "height": 860}) as context:
                (page := context.new_page()).goto(url[0])
                return ready, float(page.evaluate(_PAINTED))
        finally:
            server.terminate()
