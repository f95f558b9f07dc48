"""What the rest of stepcredit needs from an inference engine, and which one a job gets."""

import importlib.util
from typing import Protocol

from stepcredit.inference.usage import Usage
from stepcredit.sampling import Reply, Request, Weights
from stepcredit_protocol.errors import InputError
from stepcredit_protocol.job import JobSpec, ResourceSpec

CPU_CACHE_MB = 512


class Engine(Protocol):
    async def generate(self, request: Request) -> Reply:
        """Sample one reply, all of it with one version of the weights."""

    async def load(self, weights: Weights) -> str:
        """Switch to `weights`, and return the fingerprint of what the engine then holds."""

    async def sleep(self) -> None:
        """Leave the GPU to a learner, as far as this engine can, until the next `load`."""

    def usage(self) -> Usage:
        """The work since the last call."""


def engine_name(resources: ResourceSpec, has_gpu: bool) -> str:
    installed = importlib.util.find_spec("vllm") is not None
    name = resources.engine
    if name == "auto":
        suits = (has_gpu and installed) or resources.tensor_parallel > 1
        name = "vllm" if suits else "transformers"
    if name == "vllm" and not installed:
        key = "engine" if resources.engine == "vllm" else "tensor_parallel"
        raise InputError(
            f"resources.{key}: this needs vLLM, and the 'vllm' extra is not installed. In the "
            "checkout, run: pip install '.[vllm]'"
        )
    return name


def start_engine(job: JobSpec, shares_gpu: bool) -> Engine:
    import torch

    if engine_name(job.resources, torch.cuda.is_available()) == "vllm":
        from stepcredit.inference.vllm.engine import VllmEngine

        return VllmEngine(job, shares_gpu)
    from stepcredit.inference.transformers_engine import TransformersEngine

    return TransformersEngine(job)
