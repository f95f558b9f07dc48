"""gated-bepo against the same method in plain Python, and its cost at ten times the steps."""

import random
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from stepcredit.credit import Episode, Step, assign_credit

GROUPS, GROUP_SIZE, LENGTH = 16, 8, 50
STATES_PER_EPISODE = 12
"""A group's world grows with the group, so a larger group is also a larger linear system."""
REPEATS = 15


def make_batch(groups: int, size: int, states_per_episode: int) -> list[Episode]:
    """Random walks of 50 steps on a random graph with four actions a state, and a tenth invalid."""
    rng = random.Random(0)
    states = states_per_episode * size
    batch = []
    for group in range(groups):
        moves = [[rng.randrange(states) for _ in range(4)] for _ in range(states)]
        for _ in range(size):
            state, won, steps = 0, rng.random() < 0.4, []
            for index in range(LENGTH):
                action, valid = rng.randrange(4), rng.random() > 0.1
                steps.append(
                    Step(
                        state=f"You arrive at place {state}. You see a desk, a lamp and a door.",
                        action=f"go {action}",
                        reward=10.0 if won and index == LENGTH - 1 else 0.0,
                        valid=valid,
                    )
                )
                state = moves[state][action] if valid else state
            batch.append(
                Episode(group=str(group), end="success" if won else "truncated", steps=steps)
            )
    return batch


def plain_gated_bepo(batch: Sequence[Episode], sweeps: int = 20) -> list[list[float]]:
    """The paper's method and defaults with dicts and loops. Rows come group by group."""
    groups = defaultdict(list)
    for episode in batch:
        groups[episode.group].append(episode)
    return [row for group in groups.values() for row in _plain_group(group, sweeps)]


def _plain_group(group: Sequence[Episode], sweeps: int) -> list[list[float]]:
    gamma, gae_lambda, penalty, eta_min, weight = 0.95, 0.8, 0.1, 0.5, 1.5
    edges: dict[str, list[tuple[float, str]]] = defaultdict(list)
    returns: dict[str, list[float]] = defaultdict(list)
    for episode in group:
        after, gain = f"<{episode.end}>", 0.0
        for step in reversed(episode.steps):
            gain = step.reward + gamma * gain
            returns[step.state].append(gain)
            edges[step.state].append((step.reward, after))
            after = step.state

    value = {state: sum(gains) / len(gains) for state, gains in returns.items()}
    for _ in range(sweeps):
        value = {
            state: sum(reward + gamma * value.get(after, 0.0) for reward, after in out) / len(out)
            for state, out in edges.items()
        }
    gated = {state for state, out in edges.items() if len({after for _, after in out}) >= 2}

    traces: list[float] = []
    scores: list[float] = []
    for episode in group:
        ahead, trace, backwards = 0.0, 0.0, []
        for step in reversed(episode.steps):
            trace = step.reward + gamma * ahead - value[step.state] + gamma * gae_lambda * trace
            backwards.append(trace)
            ahead = value[step.state]
        traces += reversed(backwards)
        total = sum(step.reward for step in episode.steps)
        scores += [total if step.valid else total - penalty for step in episode.steps]

    pairs = zip(_plain_z(scores, len(scores) - 1), _plain_z(traces, len(traces)), strict=True)
    return [
        [
            eta_min * outcome + weight * trace if step.state in gated else outcome
            for step, (outcome, trace) in zip(episode.steps, pairs, strict=False)
        ]
        for episode in group
    ]


def _plain_z(values: list[float], freedom: int) -> list[float]:
    mean = sum(values) / len(values)
    deviation = (sum((value - mean) ** 2 for value in values) / max(freedom, 1)) ** 0.5
    return [(value - mean) / (deviation + 1e-6) for value in values]


def _time_ratio(first: Callable[[], object], second: Callable[[], object]) -> tuple[float, float]:
    """The median of first ÷ second over alternating runs, and the median seconds of `second`."""

    def seconds(work: Callable[[], object]) -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    first(), second()
    pairs = [(seconds(first), seconds(second)) for _ in range(REPEATS)]
    return statistics.median(a / b for a, b in pairs), statistics.median(b for _, b in pairs)


def _peak_bytes(batch: Sequence[Episode]) -> int:
    tracemalloc.start()
    assign_credit(batch)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _speed_up(batch: Sequence[Episode]) -> tuple[float, float]:
    ours = np.concatenate(assign_credit(batch, sweeps=20).advantages)
    np.testing.assert_allclose(ours, np.concatenate(plain_gated_bepo(batch)), atol=1e-8)
    return _time_ratio(partial(plain_gated_bepo, batch), partial(assign_credit, batch))


def _growth(name: str, small: Sequence[Episode], large: Sequence[Episode]) -> dict[str, float]:
    slowdown, _ = _time_ratio(partial(assign_credit, large), partial(assign_credit, small))
    return {f"{name}_time": slowdown, f"{name}_memory": _peak_bytes(large) / _peak_bytes(small)}


def _command_seconds(batch: Sequence[Episode]) -> float:
    """The whole of `stepcredit credit FILE --json`, from starting Python to its exit."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rollouts.jsonl"
        path.write_text("".join(f"{episode.model_dump_json()}\n" for episode in batch))
        program = "from stepcredit_services.cli.main import main; main()"
        times = []
        for _ in range(5):
            start = time.perf_counter()
            command = [sys.executable, "-c", program, "credit", str(path), "--json"]
            subprocess.run(command, check=True, capture_output=True)
            times.append(time.perf_counter() - start)
    return statistics.median(times)


def run() -> dict[str, float]:
    """`ratio` is plain Python's time ÷ ours. Both start from the same `Episode` objects."""
    batch = make_batch(GROUPS, GROUP_SIZE, STATES_PER_EPISODE)
    ratio, seconds = _speed_up(batch)

    def one_group(size: int) -> list[Episode]:
        return make_batch(1, size, STATES_PER_EPISODE)

    return {
        "ratio": ratio,
        "milliseconds": 1000 * seconds,
        "ratio_few_states": _speed_up(make_batch(GROUPS, GROUP_SIZE, 3))[0],
        "ratio_many_states": _speed_up(make_batch(GROUPS, GROUP_SIZE, 100))[0],
        **_growth("more_groups", batch, make_batch(10 * GROUPS, GROUP_SIZE, STATES_PER_EPISODE)),
        **_growth("group_8_to_80", one_group(8), one_group(80)),
        **_growth("group_128_to_1280", one_group(128), one_group(1280)),
        "command_seconds": _command_seconds(batch),
    }
