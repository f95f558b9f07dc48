"""Preparing an actor's process, before it imports anything heavy."""

import os
import sys
from pathlib import Path

import psutil
import ray

USER_HOME = "STEPCREDIT_USER_HOME"


def prepare_process(*, sharers: int = 0) -> None:
    """`sharers` is how many models compute on this node at once, if this process has one."""
    # The local Ray runs with a private HOME. Environments expect `~` to be the user's.
    if home := os.environ.get(USER_HOME):
        os.environ["HOME"] = home
    # Ray puts the working folder first, where a user's peft.py would hide the package.
    sys.path.sort(key=lambda entry: Path(entry).resolve() == Path.cwd())
    os.environ.update(HF_HUB_DISABLE_PROGRESS_BARS="1", TOKENIZERS_PARALLELISM="false")
    if sharers:
        import torch

        node_id = ray.get_runtime_context().get_node_id()
        cpus = next(n["Resources"].get("CPU", 1) for n in ray.nodes() if n["NodeID"] == node_id)
        cores = min(int(cpus), psutil.cpu_count(logical=False) or int(cpus))
        torch.set_num_threads(max(1, cores // sharers))
