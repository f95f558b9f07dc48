"""The learner on recorded ALFWorld groups with a 2-step window, against padded rows."""

from typing import Any

from benchmarks.recorded import against_rows


def run() -> dict[str, Any]:
    return against_rows(history=2, count=1)
