"""The demo's updates through the service, against the same library calls in one process.

With the same seed, both play the same episodes.
"""

from typing import Any

from benchmarks import library
from benchmarks.command import demo
from benchmarks.sides import Side, apart, compare
from stepcredit.jobs import DEMO_JOB, read_job

WARM_UP, TIMED = 3, 25


def run() -> dict[str, Any]:
    settings = [f"train.updates={WARM_UP + TIMED}", "eval.tasks=0", "train.checkpoint_every=0"]
    plain = apart(library.updates, read_job(DEMO_JOB, settings), WARM_UP)
    done = demo(*settings, sample_seconds=10)  # Reading a process's memory takes a core's time.
    steps = sum(update["steps"]["played"] for update in done.record["updates"][WARM_UP:])
    served = Side(done.intervals[WARM_UP - 1 :], {"steps": steps}, done.peak_bytes)
    totals = {"ratio_of_totals": sum(plain.seconds) / sum(served.seconds)}
    return compare(service=served, library=plain) | totals
