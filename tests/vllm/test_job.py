"""A whole job on vLLM replicas, through the service."""

import json

import pytest
import torch

from tests.support import job_document, train

pytestmark = [pytest.mark.vllm, *[pytest.mark.gpu] * torch.cuda.is_available()]

ON_GPU = torch.cuda.is_available()


def test_a_job_trains_on_vllm_and_leaves_no_process(model, tmp_path):
    """On a GPU, the learner shares it with a replica that sleeps, which `auto` has picked."""
    from tests.service.watch import marked

    replicas = {"engine": "auto"} if ON_GPU else {"engine": "vllm", "inference": 2}
    document = job_document(model, resources=replicas, train={"entropy": 0.1})
    result = train(tmp_path, document, env={"MARK": str(tmp_path)})
    assert result.returncode == 0, result.stderr
    updates = json.loads(result.stdout)["updates"]
    assert [update["update"] for update in updates] == [1, 2, 3]
    assert all(update["grad_norm"] > 0 for update in updates)
    assert max(update["logprob_gap"] for update in updates) < (0.1 if ON_GPU else 1e-4)
    assert all(update["sampler"]["cached_tokens"] > 0 for update in updates)
    assert all((update["gpu_memory"]["learner"] is not None) == ON_GPU for update in updates)
    assert not marked(str(tmp_path))
