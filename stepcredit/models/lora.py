"""LoRA on peft's layers, with a forward pass that does only what training needs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from peft.tuners import lora
from torch import Tensor, nn

ADAPTER = "default"


class _LeanLinear(lora.Linear):
    """peft's own forward checks for a dozen features, which takes a third of a short pass."""

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        result: Tensor = self.base_layer(x)
        if not (scale := self.scaling[ADAPTER]):
            return result
        down: Any = self.lora_A[ADAPTER].weight
        up: Any = self.lora_B[ADAPTER].weight
        inner = nn.functional.linear(x.flatten(0, -2).to(down.dtype), down)
        return torch.addmm(result.flatten(0, -2), inner, up.t(), alpha=scale).view_as(result)


def lora_config(rank: int, targets: str | list[str]) -> LoraConfig:
    return LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=targets, task_type="CAUSAL_LM")


def add_lora(model: Any, within: nn.Module | None, rank: int, seed: int) -> PeftModel:
    """Put adapters on the linear layers of `within`, or of all but the head. The result saves."""
    targets: str | list[str] = "all-linear"
    if within is not None:
        linear = {layer for layer in within.modules() if isinstance(layer, nn.Linear)}
        targets = [name for name, layer in model.named_modules() if layer in linear]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        adapter = get_peft_model(model, lora_config(rank, targets))
    assert isinstance(adapter, PeftModel)
    for layer in lora_layers(model):
        if type(layer) is lora.Linear:
            layer.__class__ = _LeanLinear
    return adapter


def lora_layers(model: nn.Module) -> list[lora.LoraLayer]:
    return [layer for layer in model.modules() if isinstance(layer, lora.LoraLayer)]


@contextmanager
def switched_off(layers: Sequence[lora.LoraLayer]) -> Iterator[None]:
    """peft's `disable_adapter` also changes `requires_grad`, which FSDP has to keep."""
    for layer in layers:
        layer.set_scale(ADAPTER, 0)
    try:
        yield
    finally:
        for layer in layers:
            layer.set_scale(ADAPTER, 1)
