"""Which device a process computes on, and in which precision."""

import torch

from stepcredit_protocol.job import ModelSpec


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def compute_dtype(spec: ModelSpec) -> torch.dtype:
    if spec.dtype == "auto":
        native = torch.cuda.is_available() and torch.cuda.is_bf16_supported(False)
        return torch.bfloat16 if native else torch.float32
    return torch.bfloat16 if spec.dtype == "bfloat16" else torch.float32
