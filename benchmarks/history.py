"""The learner on recorded ALFWorld groups with their whole history, against padded rows."""

from typing import Any

from benchmarks.recorded import against_rows


def run() -> dict[str, Any]:
    return against_rows(history="all", count=1)
