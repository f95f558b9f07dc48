"""Cutting an update into mini-batches, and a mini-batch into packs that bound memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stepcredit.models.tree import Indices, PrefixTree, Run
from stepcredit.sampling import CreditedStep, Decision, Tokens


@dataclass(frozen=True, slots=True)
class Row:
    """A step's tokens up to its last decision. Nothing after that affects the loss."""

    step: CreditedStep
    tokens: Tokens
    decisions: list[Decision]

    @property
    def places(self) -> Indices:
        """For each decision, the token whose hidden state makes it."""
        before_reply = len(self.step.sample.prompt) - 1
        return np.array([before_reply + decision.position for decision in self.decisions])


@dataclass(frozen=True, slots=True)
class Pack:
    """One forward pass. Its targets are its rows' decisions, in order."""

    rows: list[Row]
    runs: list[Run] | None
    """The rows' prefix tree, or None to run them padded."""
    nodes: Indices
    """For each target, the index of its hidden state. Steps that share a prefix share these."""
    size: int


def minibatches(episodes: Sequence[Sequence[CreditedStep]], steps: int) -> list[list[CreditedStep]]:
    """Whole episodes in their order, in even parts of about `steps` steps at most."""
    total = sum(map(len, episodes))
    parts: list[list[CreditedStep]] = [[] for _ in range(math.ceil(total / steps))]
    start = 0
    for episode in episodes:
        parts[start * len(parts) // total].extend(episode)
        start += len(episode)
    return [part for part in parts if part]


def pack_steps(steps: Sequence[CreditedStep], limit: int, *, trees: bool) -> list[Pack]:
    """Packs of at most `limit` tokens, or of the longest row's length if that is more."""
    rows = [row for step in steps if (row := _row(step))]
    limit = max([limit, *(len(row.tokens) for row in rows)])
    return _tree_packs(rows, limit) if trees else _padded_packs(rows, limit)


def _row(step: CreditedStep) -> Row | None:
    decisions = step.sample.decisions()
    if not decisions:
        return None
    tokens = step.sample.prompt + step.sample.reply.tokens[: decisions[-1].position]
    return Row(step, tokens, decisions)


def _tree_packs(rows: list[Row], limit: int) -> list[Pack]:
    trees: list[tuple[PrefixTree, list[Row], list[Indices]]] = []
    for row in sorted(rows, key=lambda row: row.tokens):
        if not trees or trees[-1][0].size + trees[-1][0].growth(row.tokens) > limit:
            trees.append((PrefixTree(), [], []))
        tree, members, nodes = trees[-1]
        members.append(row)
        nodes.append(tree.add(row.tokens)[row.places])
    return [
        Pack(members, tree.runs, np.concatenate(nodes), tree.size) for tree, members, nodes in trees
    ]


def _padded_packs(rows: list[Row], limit: int) -> list[Pack]:
    packs = []
    rows = sorted(rows, key=lambda row: -len(row.tokens))
    while rows:
        width = len(rows[0].tokens)
        members, rows = rows[: limit // width], rows[limit // width :]
        nodes = np.concatenate([i * width + row.places for i, row in enumerate(members)])
        packs.append(Pack(members, None, nodes, width * len(members)))
    return packs
