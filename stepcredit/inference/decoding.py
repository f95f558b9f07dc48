"""A request on its way to a reply. Each draws from its own seed, whatever it is batched with."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from stepcredit.inference.runners import Query
from stepcredit.models.head import Head
from stepcredit.sampling import Request, forks


class Decoding:
    """The state that both kinds of request share."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.random = np.random.default_rng(request.seed)
        self.tokens: list[int] = []
        self.logprobs: list[float] = []
        self.complete = True
        self.cached = len(request.prompt)
        """How many of the prompt's tokens it did not have to compute."""
        self.queries: list[Query] = []
        """What the model still has to compute. The reply is ready when this is empty."""


class FreeDecoding(Decoding):
    """One token a pass, from the whole vocabulary."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.queries = [Query(request.prompt, request.images)]

    def append(self, token: int, logprob: float) -> None:
        self.tokens.append(token)
        self.logprobs.append(logprob)
        self.queries[0].tokens += (token,)
        if token in self.request.stop or len(self.tokens) == self.request.max_tokens:
            self.complete = token in self.request.stop
            self.queries = []


class ChoiceDecoding(Decoding):
    """Asks for every fork of the trie at once, so that a whole reply takes one pass."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.forks = forks(request.choices or ())
        self.queries = [Query(request.prompt + prefix, request.images) for prefix in self.forks]
        self._scores: dict[tuple[int, ...], Tensor] = {}
        if not self.queries:
            self._walk()

    def prefix(self, query: Query) -> tuple[int, ...]:
        return query.tokens[len(self.request.prompt) :]

    def score_next_fork(self, logprobs: Tensor) -> None:
        prefix = self.prefix(self.queries.pop(0))
        self._scores[prefix] = logprobs[: len(self.forks[prefix])]
        if not self.queries:
            self._walk()

    def _walk(self) -> None:
        candidates = list(self.request.choices or ())
        while len(self.tokens) < len(candidates[0]):
            prefix = tuple(self.tokens)
            token, logprob = candidates[0][len(prefix)], 0.0
            if prefix in self.forks:
                [(column, logprob)] = _draw(self._scores[prefix][None], [self])
                token = self.forks[prefix][column]
                candidates = [choice for choice in candidates if choice[len(prefix)] == token]
            self.tokens.append(token)
            self.logprobs.append(logprob)


def start_decoding(request: Request) -> Decoding:
    return FreeDecoding(request) if request.choices is None else ChoiceDecoding(request)


def advance(head: Head, answered: Sequence[tuple[Decoding, Query]], hidden: Tensor) -> None:
    """Move each decoding on, given the hidden state at the end of its query."""
    for decoding, query in answered:
        decoding.cached = min(decoding.cached, query.known or 0)
    temperatures = [decoding.request.temperature or 1.0 for decoding, _ in answered]
    temperature = torch.tensor(temperatures, device=hidden.device)[:, None]

    free = {i: d for i, (d, _) in enumerate(answered) if isinstance(d, FreeDecoding)}
    if rows := list(free):
        drawn = _draw(head.logprobs(hidden[rows], temperature[rows]), list(free.values()))
        for decoding, (token, logprob) in zip(free.values(), drawn, strict=True):
            decoding.append(token, logprob)

    choosing = {i: d for i, (d, _) in enumerate(answered) if isinstance(d, ChoiceDecoding)}
    if rows := list(choosing):
        allowed = [d.forks[d.prefix(answered[i][1])] for i, d in choosing.items()]
        scores = head.logprobs_among(hidden[rows], allowed, temperature[rows]).cpu()
        for chooser, logprobs in zip(choosing.values(), scores, strict=True):
            chooser.score_next_fork(logprobs)


def _draw(logprobs: Tensor, decodings: Sequence[Decoding]) -> list[tuple[int, float]]:
    """A column of each row and its log-probability, by inverting the distribution function."""
    cumulative = logprobs.exp().cumsum(-1, dtype=torch.float64)
    if not cumulative[:, -1].isfinite().all():
        raise FloatingPointError("the model's logits are not finite")
    uniform = cumulative.new_tensor([[decoding.random.random()] for decoding in decodings])
    columns = torch.searchsorted(cumulative, uniform * cumulative[:, -1:], right=True)
    if greedy := [i for i, decoding in enumerate(decodings) if decoding.request.temperature == 0]:
        columns[greedy] = logprobs[greedy].argmax(-1, keepdim=True)
    return list(
        zip(columns[:, 0].tolist(), logprobs.gather(1, columns)[:, 0].tolist(), strict=True)
    )
