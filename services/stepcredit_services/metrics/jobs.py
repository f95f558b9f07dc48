"""Job metrics for Prometheus, read from the run store at each scrape."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stepcredit_actors.store import keys
from stepcredit_actors.store.jobs import RunStore
from stepcredit_protocol.records import EpisodeCounts, JobState, Seconds, TokenCounts, UpdateRecord

_LATEST = {
    "update": "The number of the last finished update",
    "success_rate": "Success in the last update's training episodes",
    "loss": "The last update's loss",
    "grad_norm": "The last update's gradient norm, before clipping",
    "entropy": "The last update's entropy for each trained token",
    "logprob_gap": "Mean absolute difference of sampler and learner log-probabilities",
    "step_credit_share": "The share of the last update's steps that got step credit",
    "staleness": "How many versions old the last update's oldest reply was",
}


class JobMetrics(Collector):
    """Only running jobs have series of their own, which keeps the labels bounded."""

    def __init__(self, store: RunStore) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        states = self._store.counters(keys.STATES)
        jobs = GaugeMetricFamily("stepcredit_jobs", "Jobs in each state", labels=["state"])
        for state in get_args(JobState):
            jobs.add_metric([state], states.get(state, 0))
        yield jobs
        yield from self._totals()
        yield from self._running()

    def _totals(self) -> Iterator[Metric]:
        totals = self._store.counters(keys.TOTALS)
        for name, text in [
            ("updates", "Finished updates"),
            ("steps", "Steps played for training"),
            ("crashes", "Attempts that ended in a crash"),
        ]:
            yield CounterMetricFamily(f"stepcredit_{name}", text, totals.get(name, 0))
        for name, text, label, values in [
            ("episodes", "Training episodes", "kind", EpisodeCounts.model_fields),
            ("tokens", "The learner's tokens", "kind", TokenCounts.model_fields),
            ("seconds", "Time spent in each phase of an update", "phase", Seconds.model_fields),
        ]:
            family = CounterMetricFamily(f"stepcredit_{name}", text, labels=[label])
            for value in values:
                family.add_metric([value], totals.get(f"{name}:{value}", 0))
            yield family

    def _running(self) -> Iterator[Metric]:
        gauges = {
            name: GaugeMetricFamily(f"stepcredit_{name}", text, labels=["job_id"])
            for name, text in _LATEST.items()
        }
        evals = GaugeMetricFamily(
            "stepcredit_eval_success_rate",
            "Success in the last evaluation",
            labels=["job_id", "split"],
        )
        for job in map(self._store.job, self._store.active()):
            if job.state != "running":
                continue
            for split, last in {record.split: record for record in job.evals}.items():
                evals.add_metric([job.id, split], last.success_rate)
            for record in self._store.series(
                job.id, "updates", UpdateRecord, job.update - 1, 1
            ).items:
                for name, gauge in gauges.items():
                    if (value := getattr(record, name)) is not None:
                        gauge.add_metric([job.id], value)
        yield from (*gauges.values(), evals)
