"""Finding the real benchmark data that some measurements need."""

import os
from pathlib import Path
from typing import Any

NO_SAMPLES: dict[str, Any] = {
    "ratio": None,
    "skipped": "STEPCREDIT_TEST_DATA does not name the folder of benchmark samples",
}


def samples(name: str) -> Path | None:
    root = os.environ.get("STEPCREDIT_TEST_DATA")
    return Path(root, name) if root and Path(root, name).is_dir() else None
