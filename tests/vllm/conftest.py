import asyncio
import contextlib
import importlib.util
import os

import pytest

from tests.support import make_model

os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
SIZES = {"hidden_size": 64, "intermediate_size": 128, "head_dim": 32, "vocab_size": 1280}
"""vLLM's kernels want heads of at least 32, and a fork may have over 1,024 tokens."""


@pytest.fixture(scope="session", autouse=True)
def _needs_vllm():
    if not importlib.util.find_spec("vllm"):
        assert not os.environ.get("CI"), "vLLM is missing"
        pytest.skip("vLLM is not installed. Run: make test-vllm")


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("qwen3")
    make_model(folder, "qwen3", tie_word_embeddings=True, **SIZES)
    # The learner knows nothing of a model's own sampling settings, so vLLM has to ignore them.
    settings = '{"do_sample": true, "top_k": 5, "repetition_penalty": 1.5, "eos_token_id": 2}'
    (folder / "generation_config.json").write_text(settings)
    return folder


@pytest.fixture(scope="session")
def started():
    """Starts an engine on an event loop that lasts as long as it does."""

    @contextlib.contextmanager
    def start(job, shares_gpu=False):
        from stepcredit.inference.vllm.engine import VllmEngine

        async def make():
            return VllmEngine(job, shares_gpu)

        with asyncio.Runner() as runner:
            engine = runner.run(make())
            try:
                yield engine, runner.run
            finally:
                engine.close()

    return start
