import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def samples():
    """The folder of real benchmark data, which is other people's and not in the repository."""
    if not (folder := os.environ.get("STEPCREDIT_TEST_DATA")):
        pytest.skip("STEPCREDIT_TEST_DATA does not name the folder of benchmark samples")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def cache_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def private_cache(cache_folder, monkeypatch):
    monkeypatch.setenv("STEPCREDIT_CACHE", str(cache_folder))
    monkeypatch.setenv("ALFWORLD_DATA", str(cache_folder))
