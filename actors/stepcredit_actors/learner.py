"""The learner actor."""

from collections.abc import Sequence

import ray

from stepcredit.learning.report import LearnReport
from stepcredit.sampling import CreditedStep, Weights
from stepcredit.storage import reading_folder, writing_folder
from stepcredit_actors.process import prepare_process
from stepcredit_protocol.job import JobSpec


class LearnerActor:
    def start(self, job: JobSpec, checkpoint: str | None) -> str | None:
        """Returns why the model cannot run as a prefix tree, if it cannot."""
        prepare_process(sharers=1 + job.resources.inference * (job.rollout.max_staleness > 0))
        from stepcredit.learning.checkpoint import load_checkpoint
        from stepcredit.learning.learner import Learner

        self._learner = Learner(job)
        if checkpoint is not None:
            with reading_folder(checkpoint) as folder:
                load_checkpoint(self._learner, folder)
        return self._learner.why_no_trees

    def update(self, episodes: Sequence[Sequence[CreditedStep]]) -> LearnReport:
        return self._learner.update(episodes)

    @ray.method(num_returns=2)
    def weights(self) -> tuple[str, Weights]:
        """Two results, so that the weights go to the samplers without passing the trainer."""
        from stepcredit.models.weights import pack_weights

        weights = pack_weights(self._learner.policy, self._learner.version)
        return weights.fingerprint, weights

    def checkpoint(self, url: str) -> None:
        from stepcredit.learning.checkpoint import save_checkpoint

        with writing_folder(url) as folder:
            save_checkpoint(self._learner, folder)

    def export(self, url: str) -> None:
        from stepcredit.agent.chat import Chat

        with writing_folder(url) as folder:
            self._learner.policy.export(folder)
            Chat(self._learner.job.model).save(folder)
