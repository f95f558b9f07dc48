"""WebShop's time and memory at 1, 10 and 100 times the sample of 1,000 products.

The larger catalogues repeat the sample under new ASINs. Each copy adds made-up words of its own,
so that the vocabulary grows too. Every figure comes from a fresh process. The ratio is the time
to open the largest catalogue without a cached index over the time with one.
"""

import json
import math
import multiprocessing
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.samples import NO_SAMPLES, samples
from stepcredit.envs import make_env

SCALES = (1, 10, 100)
EPISODES = 100


def run() -> dict[str, Any]:
    if (sample := samples("webshop")) is None:
        return NO_SAMPLES
    figures: dict[str, Any] = {}
    for scale in SCALES:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            _enlarge(sample, folder, scale)
            measured = {"data_mb": _megabytes(folder)}
            measured |= _in_new_process(_build, folder) | _in_new_process(_play, folder)
            measured["index_mb"] = _megabytes(folder / "cache")
        figures |= {f"x{scale}_{key}": value for key, value in measured.items()}
    return {"ratio": measured["build_seconds"] / measured["open_seconds"], **figures}


def _enlarge(sample: Path, folder: Path, scale: int) -> None:
    def load(name: str) -> Any:
        return json.loads((sample / name).read_text(encoding="utf-8"))

    items = load("items_shuffle_1000.json")
    copies = {
        f"C{copy:04}{number:05}": item for copy in range(scale) for number, item in enumerate(items)
    }
    with (folder / "items_shuffle.json").open("w", encoding="utf-8") as file:
        for number, (asin, item) in enumerate(copies.items()):
            description = f"{item['full_description']} model{asin} series{asin[::-1]}"
            file.write("," if number else "[")
            file.write(json.dumps(item | {"asin": asin, "full_description": description}))
        file.write("]")
    for source in ("items_ins_v2_1000.json", "title_nouns.json"):
        by_asin = load(source)
        enlarged = {asin: by_asin[item["asin"]] for asin, item in copies.items()}
        (folder / source.replace("_1000", "")).write_text(json.dumps(enlarged), encoding="utf-8")
    shutil.copy(sample / "colours.json", folder)


def _in_new_process(measure: Callable[[Path], dict[str, float]], folder: Path) -> dict[str, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, folder).result()


def _open(folder: Path) -> tuple[Any, float]:
    os.environ["STEPCREDIT_CACHE"] = str(folder / "cache")
    started = time.perf_counter()
    return make_env("webshop", data=folder), time.perf_counter() - started


def _build(folder: Path) -> dict[str, float]:
    return {"build_seconds": _open(folder)[1], "build_peak_mb": _peak_megabytes()}


def _play(folder: Path) -> dict[str, float]:
    """Each episode searches for its whole instruction, and buys the first hit."""
    env, seconds = _open(folder)
    searches = []
    for seed in range(EPISODES):
        task = env.reset(seed)[1]["task"]
        started = time.perf_counter()
        *_, info = env.step(f"search[{task}]")
        searches.append(time.perf_counter() - started)
        env.step(info["legal_actions"][2])
        env.step("click[buy now]")
    return {
        "open_seconds": seconds,
        "search_ms": 1000 * statistics.median(searches),
        "play_peak_mb": _peak_megabytes(),
    }


def _peak_megabytes() -> float:
    """From Linux's own count. `ru_maxrss` would include the peak of the parent process."""
    status = Path("/proc/self/status")
    if not status.exists():
        return math.nan
    return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def _megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
