"""One update: from credited episodes to the next version of the weights."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from stepcredit.learning.loss import Targets, ppo_loss
from stepcredit.learning.packing import Pack, minibatches, pack_steps
from stepcredit.learning.report import LearnReport
from stepcredit.learning.scoring import score
from stepcredit.models.policy import Policy
from stepcredit.models.probe import why_no_trees
from stepcredit.sampling import CreditedStep
from stepcredit_protocol.errors import StepcreditError
from stepcredit_protocol.job import JobSpec
from stepcredit_protocol.records import TokenCounts


@dataclass(slots=True)
class _Work:
    """A pack, and its targets once the old log-probabilities are known."""

    pack: Pack
    reference: Tensor | None
    targets: Targets | None = None


@dataclass(frozen=True, slots=True)
class _StepFigures:
    loss: float
    entropy: float
    kl: float
    clip_share: float
    grad_norm: float


class Learner:
    def __init__(self, job: JobSpec) -> None:
        self.job = job
        self.version = 0
        self.policy = Policy(job.model, seed=job.seed, master_weights=True)
        self.why_no_trees = why_no_trees(self.policy)
        self.optimizer = torch.optim.AdamW(
            self.policy.trainable().values(),
            lr=job.learning_rate,
            weight_decay=job.train.weight_decay,
            fused=True,
        )
        # With LoRA, the reference model is this one with its adapter switched off.
        needs_copy = job.train.kl > 0 and self.policy.adapter is None
        self._reference = Policy(job.model) if needs_copy else self.policy

    def update(self, episodes: Sequence[Sequence[CreditedStep]]) -> LearnReport:
        settings = self.job.train
        staleness = self._staleness(episodes)
        trees = settings.share_prefixes and self.why_no_trees is None
        batches = [
            [_Work(pack, self._reference_logprobs(pack)) for pack in packs]
            for steps in minibatches(episodes, settings.minibatch_steps)
            if (packs := pack_steps(steps, settings.pack_tokens, trees=trees))
        ]
        # The first mini-batch meets the old weights anyway. The others need a pass of their own.
        with torch.no_grad():
            for work in (work for batch in batches[1:] for work in batch):
                old = score(self.policy, work.pack, self.job.rollout.temperature).logprobs
                work.targets = self._targets(work, old)
        figures = [self._optimise(batch) for _ in range(settings.epochs) for batch in batches]
        self.version += 1
        return self._report([work for batch in batches for work in batch], figures, staleness)

    def _optimise(self, batch: list[_Work]) -> _StepFigures:
        self.optimizer.zero_grad()
        count = sum(len(work.pack.nodes) for work in batch)
        sums = torch.zeros(4, device=self.policy.device)
        for work in batch:
            scores = score(self.policy, work.pack, self.job.rollout.temperature)
            work.targets = work.targets or self._targets(work, scores.logprobs.detach())
            losses = ppo_loss(scores, work.targets, self.job.train)
            (losses.total.sum() / count).backward()
            sums += (
                torch.stack([losses.total, scores.entropy, losses.kl, losses.clipped])
                .sum(1)
                .detach()
            )
        parameters = self.policy.trainable().values()
        norm = torch.nn.utils.clip_grad_norm_(parameters, self.job.train.max_grad_norm)
        if not norm.isfinite():
            raise StepcreditError(
                f"The gradient of update {self.version + 1} is not finite. "
                "Lower train.learning_rate, or set model.dtype to float32."
            )
        self.optimizer.step()
        loss, entropy, kl, clip_share = (sums / count).tolist()
        return _StepFigures(loss, entropy, kl, clip_share, float(norm))

    def _targets(self, work: _Work, old: Tensor) -> Targets:
        places = [(row.step, d.position) for row in work.pack.rows for d in row.decisions]
        return Targets(
            advantages=old.new_tensor([step.advantage for step, _ in places]),
            old=old,
            sampled=old.new_tensor([step.sample.reply.logprobs[at] for step, at in places]),
            stale=old.new_tensor([step.sample.reply.version for step, _ in places]) < self.version,
            reference=work.reference,
        )

    @torch.no_grad()
    def _reference_logprobs(self, pack: Pack) -> Tensor | None:
        if self.job.train.kl == 0:
            return None
        adapter = self._reference.adapter
        with adapter.disable_adapter() if adapter else nullcontext():
            return score(self._reference, pack, self.job.rollout.temperature).logprobs

    def _staleness(self, episodes: Sequence[Sequence[CreditedStep]]) -> int:
        versions = (step.sample.reply.version for episode in episodes for step in episode)
        oldest = min(versions, default=self.version)
        if self.version - oldest > self.job.rollout.max_staleness:
            raise StepcreditError(
                f"New weights did not reach the sampler: it answered with version {oldest}, "
                f"and the learner is at version {self.version}."
            )
        return self.version - oldest

    def _report(
        self, done: list[_Work], figures: list[_StepFigures], staleness: int
    ) -> LearnReport:
        targets = [work.targets for work in done if work.targets]
        gaps = [gap for t in targets for gap in (t.old - t.sampled)[~t.stale].abs().tolist()]
        figures = figures or [_StepFigures(0, 0, 0, 0, 0)]  # No step offered a choice.
        return LearnReport(
            loss=fmean(step.loss for step in figures),
            grad_norm=fmean(step.grad_norm for step in figures),
            entropy=fmean(step.entropy for step in figures),
            kl=fmean(step.kl for step in figures) if self.job.train.kl else None,
            clip_share=fmean(step.clip_share for step in figures),
            logprob_gap=fmean(gaps) if gaps else None,
            staleness=staleness,
            tokens=TokenCounts(
                rows=sum(len(row.tokens) for work in done for row in work.pack.rows),
                computed=sum(work.pack.size for work in done),
                trained=sum(len(work.pack.nodes) for work in done),
            ),
        )
