import tempfile
from pathlib import Path

import pytest

from stepcredit_actors.store.jobs import RunStore
from stepcredit_services.local.redis_server import embedded_redis


@pytest.fixture(scope="session")
def redis_url():
    with (
        tempfile.TemporaryDirectory() as folder,
        embedded_redis(Path(folder), Path(folder, "s")) as url,
    ):
        yield url


@pytest.fixture
def store(redis_url):
    RunStore(redis_url).redis.flushall()
    store = RunStore(redis_url)
    yield store
    store.redis.flushall()
