"""The state of a request while its reply is being sampled.

Each request draws from its own seed, so its reply does not depend on what it is batched with.
"""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from stepcredit.inference.transformers.drafts import Drafter
from stepcredit.inference.transformers.runners import Query
from stepcredit.models.head import Head
from stepcredit.types.sampling import Request, forks

# On a CPU, the cumulative sums of a large batch would need fresh pages of memory at every pass.
_ROWS_AT_ONCE = 4


class Decoding:
    """The state that both kinds of request share."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self._random = np.random.default_rng(request.seed)
        self._uniforms: list[float] = []
        self.tokens: list[int] = []
        self.logprobs: list[float] = []
        self.complete = True
        self.cached = len(request.prompt)
        """How many of the prompt's tokens were found in the cache."""
        self.queries: list[Query] = []
        """What the model still has to compute. The reply is ready when this is empty."""

    def uniform(self, number: int) -> float:
        """The random number for draw `number`. It is kept, so a rejected draft changes nothing."""
        while len(self._uniforms) <= number:
            self._uniforms.append(self._random.random())
        return self._uniforms[number]


class FreeDecoding(Decoding):
    """Samples from the whole vocabulary: one token a pass, plus each accepted draft token."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.queries = [Query(request.prompt, request.images)]

    def add_draft(self, drafter: Drafter, batch: int) -> None:
        query, room = self.queries[0], self.request.max_tokens - len(self.tokens) - 1
        query.draft = drafter.draft(query.tokens, room, self.request.stop, batch)

    def extend(self, drawn: Sequence[tuple[int, float]]) -> None:
        """Keep the sampled tokens up to and including the first that differs from the draft.

        The later ones were conditioned on a draft token that was rejected.
        """
        for (token, logprob), guess in zip(drawn, (*self.queries[0].draft, None), strict=True):
            self._append(token, logprob)
            if token != guess:
                return

    def _append(self, token: int, logprob: float) -> None:
        self.tokens.append(token)
        self.logprobs.append(logprob)
        self.queries[0].tokens += (token,)
        if token in self.request.stop or len(self.tokens) == self.request.max_tokens:
            self.complete = token in self.request.stop
            self.queries = []


class ChoiceDecoding(Decoding):
    """Samples one of the request's `choices`.

    It scores every point at which the choices branch at once, so a whole reply takes one pass.
    """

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
        candidates, draws = list(self.request.choices or ()), itertools.count()
        while len(self.tokens) < len(candidates[0]):
            prefix = tuple(self.tokens)
            token, logprob = candidates[0][len(prefix)], 0.0
            if prefix in self.forks:
                [(column, logprob)] = _draw(self._scores[prefix][None], [(self, next(draws))])
                token = self.forks[prefix][column]
                candidates = [choice for choice in candidates if choice[len(prefix)] == token]
            self.tokens.append(token)
            self.logprobs.append(logprob)


def start_decoding(request: Request) -> Decoding:
    return FreeDecoding(request) if request.choices is None else ChoiceDecoding(request)


def advance(
    head: Head, answered: Sequence[tuple[Decoding, Query]], hidden: Sequence[Tensor]
) -> None:
    """Sample the next tokens of each decoding from the hidden states of its query."""
    for decoding, query in answered:
        decoding.cached = min(decoding.cached, query.known or 0)

    def temperatures(decodings: Iterable[Decoding]) -> Tensor:
        values = [[decoding.request.temperature or 1.0] for decoding in decodings]
        return torch.tensor(values, device=hidden[0].device)

    free = {i: d for i, (d, _) in enumerate(answered) if isinstance(d, FreeDecoding)}
    if draws := [(d, len(d.tokens) + n) for i, d in free.items() for n in range(len(hidden[i]))]:
        states = torch.cat([hidden[i] for i in free])
        drawn = iter(_draw(head.logprobs(states, temperatures(d for d, _ in draws)), draws))
        for i, decoding in free.items():
            decoding.extend(list(itertools.islice(drawn, len(hidden[i]))))

    choosing = {i: d for i, (d, _) in enumerate(answered) if isinstance(d, ChoiceDecoding)}
    if choosing:
        states = torch.cat([hidden[i] for i in choosing])
        allowed = [d.forks[d.prefix(answered[i][1])] for i, d in choosing.items()]
        scores = head.logprobs_among(states, allowed, temperatures(choosing.values())).cpu()
        for chooser, logprobs in zip(choosing.values(), scores, strict=True):
            chooser.score_next_fork(logprobs)


def _draw(logprobs: Tensor, draws: Sequence[tuple[Decoding, int]]) -> list[tuple[int, float]]:
    """Sample a column of each row by inverse CDF, and return it with its log-probability."""
    if logprobs.is_cpu and len(draws) > _ROWS_AT_ONCE:
        parts = (slice(at, at + _ROWS_AT_ONCE) for at in range(0, len(draws), _ROWS_AT_ONCE))
        return [drawn for part in parts for drawn in _draw(logprobs[part], draws[part])]
    cumulative = logprobs.exp().cumsum(-1, dtype=torch.float64)
    if not cumulative[:, -1].isfinite().all():
        raise FloatingPointError("the model's logits are not finite")
    uniform = cumulative.new_tensor([[decoding.uniform(number)] for decoding, number in draws])
    columns = torch.searchsorted(cumulative, uniform * cumulative[:, -1:], right=True)
    if greedy := [i for i, (decoding, _) in enumerate(draws) if decoding.request.temperature == 0]:
        columns[greedy] = logprobs[greedy].argmax(-1, keepdim=True)
    return list(
        zip(columns[:, 0].tolist(), logprobs.gather(1, columns)[:, 0].tolist(), strict=True)
    )
