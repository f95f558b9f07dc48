"""`stepcredit demo` for seeds 0, 1 and 2: success, time and memory of the whole command."""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from stepcredit.jobs import DEMO_JOB, read_job
from stepcredit.models.hub import model_folder

SEEDS = (0, 1, 2)
SAMPLE_SECONDS = 2


def run() -> dict[str, Any]:
    model_folder(read_job(DEMO_JOB).model.name)  # The download is not part of the time.
    runs = {seed: measure(seed) for seed in SEEDS}
    before, after = (
        statistics.median(r[key] for r in runs.values()) for key in ("before", "after")
    )
    figures = {"ratio": after / before, "before": before, "after": after}
    return figures | {f"seed {seed}": result for seed, result in runs.items()}


def measure(seed: int) -> dict[str, Any]:
    command = [str(Path(sys.executable).with_name("stepcredit")), "demo", "--json"]
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile() as output:
        started, peak = time.perf_counter(), 0
        with psutil.Popen(
            [*command, "--set", f"seed={seed}", "--home", home], stdout=output
        ) as demo:
            while demo.poll() is None:
                peak = max(peak, _memory(demo))
                with contextlib.suppress(psutil.TimeoutExpired):
                    demo.wait(SAMPLE_SECONDS)
        seconds = time.perf_counter() - started
        if demo.returncode:
            raise subprocess.CalledProcessError(demo.returncode, command)
        output.seek(0)
        record = json.load(output)
    return {
        "before": record["evals"][0]["success_rate"],
        "after": record["evals"][-1]["success_rate"],
        "seconds": round(seconds),
        "peak_gb": round(peak / 1e9, 2),
        "largest_logprob_gap": max(update["logprob_gap"] for update in record["updates"]),
    }


def _memory(root: psutil.Process) -> int:
    """The proportional set size of all processes, which counts shared pages once."""
    total = 0
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                memory = process.memory_full_info()
                total += getattr(memory, "pss", memory.rss)
    return total
