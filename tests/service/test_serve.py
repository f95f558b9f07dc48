"""`stepcredit serve`, driven through the Python client."""

import re
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from stepcredit.client import Client, InputError
from stepcredit_protocol.records import FINISHED
from tests.service.watch import Watch
from tests.support import job_document, run_cli, start_cli, wait_for

pytestmark = pytest.mark.slow


class Service:
    def __init__(self, home):
        self.home = home
        self.watch = Watch()
        self.start()

    def start(self):
        flags = (
            "--home",
            self.home,
            "--port",
            0,
            "--allow-code",
            "tests.service.slow_errand:SlowErrand",
        )
        self.process = start_cli("serve", *flags, env=self.watch.env)
        self.url = re.search(r"http://[\d.]+:\d+", self.process.stderr.readline())[0]
        self.client = Client(self.url)

    def stop(self):
        self.watch.look()
        self.process.terminate()
        self.process.communicate()
        assert (self.process.returncode, self.watch.alive()) == (0, [])

    def reach(self, job, update):
        def there():
            record = self.client.job(job.id)
            assert record.error is None
            return record.update >= update

        wait_for(there)

    def finish(self, job):
        wait_for(lambda: self.client.job(job.id).state in FINISHED)
        record = self.client.job(job.id)
        assert record.state == "succeeded", record.error
        return record

    def kill(self, role):
        self.watch.look()
        [process] = self.watch.alive(f"ray::{role}")
        process.kill()

    def metrics(self):
        families = text_string_to_metric_families(httpx.get(f"{self.url}/metrics").text)
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def slow_job(model, **sections):
    train = {"updates": 12, "entropy": 0.1} | sections.pop("train", {})
    env = {"name": "tests.service.slow_errand:SlowErrand"}
    return job_document(model, env=env, train=train, eval={"every": 0}, **sections)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    service = Service(tmp_path_factory.mktemp("home"))
    yield service
    service.stop()


def weights(record):
    return Path(record.model_path, "adapter_model.safetensors").read_bytes()


def test_a_job_that_is_broken_again_and_again_ends_as_an_unbroken_one(service, tiny_model):
    unbroken = service.finish(service.client.submit(slow_job(tiny_model)))
    for update in service.client.updates(unbroken.id):
        assert 0.6 < update.seconds.environment < update.seconds.rollout

    job = service.client.submit(slow_job(tiny_model))
    service.reach(job, 1)
    service.kill("EnvWorker")
    service.reach(job, 3)
    service.kill("LearnerActor")
    service.reach(job, 5)
    service.kill("Trainer")
    service.reach(job, 8)
    service.stop()
    service.start()
    broken = service.finish(job)
    assert broken.attempt == 4
    assert weights(broken) == weights(unbroken)
    assert [update.update for update in service.client.updates(job.id)] == list(range(1, 13))
    messages = " ".join(event.message for event in service.client.events(job.id))
    assert all(
        f"the {role} died" in messages for role in ("environment worker", "learner", "trainer")
    )


def test_stale_rollouts_report_metrics_and_cancelling_frees_the_actors(service, tiny_model):
    before = service.metrics()
    settings = {"rollout": {"max_staleness": 1}, "resources": {"inference": 2}}
    job = service.client.submit(slow_job(tiny_model, train={"updates": 1000}, **settings))
    service.reach(job, 4)
    during = service.metrics()
    assert during["stepcredit_jobs", "running"] == 1
    assert during["stepcredit_update", job.id] >= 4
    assert ("stepcredit_eval_success_rate", job.id, "eval") in during

    service.watch.look()
    assert len(service.watch.alive("ray::InferenceActor")) == 2
    done = service.client.cancel(job.id).update
    wait_for(lambda: not service.watch.alive("Actor") + service.watch.alive("ray::EnvWorker"))
    after = service.metrics()
    assert after["stepcredit_updates_total",] - before["stepcredit_updates_total",] == done
    assert ("stepcredit_update", job.id) not in after
    assert max(update.staleness for update in service.client.updates(job.id)) == 1


def test_all_weights_train_on_free_actions(service, tiny_model):
    sections = {
        "agent": {"actions": "free", "history": "all", "max_steps": 3, "max_reply_tokens": 6}
    }
    job = service.client.submit(job_document(tiny_model, model_={"lora_rank": None}, **sections))
    record = service.finish(job)
    assert Path(record.model_path, "model.safetensors").is_file()
    assert max(update.logprob_gap for update in service.client.updates(job.id)) < 1e-3
    assert any("were invalid" in event.message for event in service.client.events(job.id))


def test_refusals_reach_the_user(service, tiny_model):
    with pytest.raises(InputError, match="no job 'abc'"):
        service.client.job("abc")
    job = service.client.submit(job_document(tiny_model, resources={"env_workers": 10_000}))
    assert "the job needs 1250.38 CPUs" in wait_for(lambda: service.client.job(job.id).error)
    second = run_cli("serve", "--home", service.home, "--port", 0)
    assert second.returncode == 2
    assert "Another stepcredit is using" in second.stderr
