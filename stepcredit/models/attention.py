"""Attention over a prefix tree, plugged into unmodified transformers models."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from stepcredit.models.tree import Run, plan_blocks

TREE_ATTENTION = "stepcredit_tree"

KeyStore = Callable[[int, Tensor, Tensor], tuple[Tensor, Tensor]]
"""Takes a layer's number and the new [nodes, heads, size] keys and values; returns all slots'."""


class TreeAttention:
    """The masks of one pass. Without a `store`, a node's slot is its place in the pass."""

    def __init__(self, runs: Sequence[Run], device: torch.device, store: KeyStore | None) -> None:
        self._blocks = plan_blocks(runs, device.type)
        self._keys = torch.as_tensor(np.concatenate([b.keys for b in self._blocks]), device=device)
        self._store = store
        self._masks: dict[int | None, list[Tensor]] = {}

    def __call__(
        self,
        layer: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float | None,
        window: int | None,
    ) -> Tensor:
        """[1, heads, nodes, size] tensors to a [1, nodes, heads, size] result."""
        key, value = key[0].transpose(0, 1), value[0].transpose(0, 1)
        if self._store is not None:
            key, value = self._store(layer, key, value)
        widths = [len(block.keys) for block in self._blocks]
        blocks = zip(
            query.split([len(block.distance) for block in self._blocks], dim=2),
            key.index_select(0, self._keys).split(widths),
            value.index_select(0, self._keys).split(widths),
            self._masks_for(window, value),
            strict=True,
        )
        return torch.cat([_attend_block(q, k, v, mask, scale) for q, k, v, mask in blocks], dim=1)

    def _masks_for(self, window: int | None, like: Tensor) -> list[Tensor]:
        if window not in self._masks:
            self._masks[window] = []
            for block in self._blocks:
                hidden = (block.distance < 0) | (block.distance >= (window or np.inf))
                mask = like.new_zeros(hidden.shape)
                mask.masked_fill_(torch.as_tensor(hidden, device=like.device), -torch.inf)
                self._masks[window].append(mask[None, None])
        return self._masks[window]


def _attend_block(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float | None
) -> Tensor:
    key, value = key.transpose(0, 1)[None], value.transpose(0, 1)[None]
    if query.is_cuda:  # CUDA's memory-efficient kernel takes a mask, but no grouped heads.
        repeats = query.shape[1] // key.shape[1]
        key, value = key.repeat_interleave(repeats, 1), value.repeat_interleave(repeats, 1)
    return nn.functional.scaled_dot_product_attention(
        query, key, value, mask, scale=scale, enable_gqa=not query.is_cuda
    ).transpose(1, 2)


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: Tensor | None,
    *,
    tree: TreeAttention,
    scaling: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    for unsupported in ("softcap", "s_aux"):
        if options.get(unsupported) is not None:
            raise NotImplementedError(f"its attention uses {unsupported}")
    # A few families leave their window to the mask, and do not pass it on.
    window = options.get("sliding_window", getattr(module.config, "sliding_window", None))
    return tree(module.layer_idx, query, key, value, scaling, window), None


AttentionInterface.register(TREE_ATTENTION, _attend)
