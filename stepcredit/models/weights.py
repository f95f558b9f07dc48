"""Versioned weights on their way from the learner to the samplers."""

import hashlib
from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor

from stepcredit.models.policy import Policy
from stepcredit.sampling import Weights
from stepcredit_protocol.errors import StepcreditError


def pack_weights(policy: Policy, version: int) -> Weights:
    """What training changes, in the precision that a sampler keeps it in."""
    dtype = torch.float32 if policy.adapter else policy.dtype
    tensors = {name: p.detach().to("cpu", dtype) for name, p in policy.trainable().items()}
    return Weights(version, safetensors.torch.save(tensors), _fingerprint(tensors, dtype))


def load_weights(policy: Policy, weights: Weights) -> str:
    """Put `weights` into `policy`, and return the fingerprint of what it then holds."""
    assign(policy, safetensors.torch.load(weights.data))
    return _fingerprint(policy.trainable(), torch.float32 if policy.adapter else policy.dtype)


@torch.no_grad()
def assign(policy: Policy, tensors: Mapping[str, Tensor]) -> None:
    parameters = policy.trainable()
    shapes = {name: tensor.shape for name, tensor in tensors.items()}
    if shapes != {name: parameter.shape for name, parameter in parameters.items()}:
        raise StepcreditError(f"These weights do not belong to {policy.spec.name}.")
    for name, parameter in parameters.items():
        parameter.copy_(tensors[name])


def _fingerprint(tensors: Mapping[str, Tensor], dtype: torch.dtype) -> str:
    """Integer sums of the bits are exact on any device and in any order."""
    bits = torch.int32 if dtype == torch.float32 else torch.int16
    sums = [int(tensors[name].detach().to(dtype).view(bits).sum()) for name in sorted(tensors)]
    return hashlib.blake2b(repr(sums).encode(), digest_size=8).hexdigest()
