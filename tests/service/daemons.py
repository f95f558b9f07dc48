"""The service's commands as processes, and waiting for their jobs."""

import re

import httpx
from prometheus_client.parser import text_string_to_metric_families

from stepcredit.client import Client
from tests.service.watch import Watch
from tests.support import job_document, start_cli, wait_for

SLOW = "tests.service.slow_errand:SlowErrand"


class Daemon:
    """`stepcredit serve`, `api` or `scheduler`, with its output in `log`."""

    def __init__(self, log, *arguments, env=None):
        self.log, self.watch = log, Watch()
        self._arguments, self._env = arguments, (env or {}) | self.watch.env
        self.token = self._env.get("STEPCREDIT_TOKEN")
        self.start()

    def start(self):
        self._url = None
        with self.log.open("w") as log:
            self.process = start_cli(*self._arguments, env=self._env, stdout=log, stderr=log)

    @property
    def url(self):
        def announced():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(r"Serving on (http://[\d.]+:\d+)\. ", self.log.read_text())

        self._url = self._url or wait_for(announced)[1]
        return self._url

    @property
    def client(self):
        return Client(self.url, self.token)

    def stop(self):
        self.watch.look()
        self.process.terminate()
        assert (self.process.wait(120), self.watch.alive()) == (0, [])

    def kill(self):
        """All its processes at once."""
        self.watch.kill()
        self.process.wait()

    def metrics(self):
        headers = {"Authorization": f"Bearer {self.token}"}
        text = httpx.get(f"{self.url}/metrics", headers=headers, timeout=60).text
        families = text_string_to_metric_families(text)
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def slow_job(model, updates, options=None, **sections):
    train = {"updates": updates, "entropy": 0.1} | sections.pop("train", {})
    env = {"name": SLOW, "options": options or {}}
    return job_document(model, env=env, train=train, eval={"every": 0}, **sections)


def until(client, job, condition):
    """The job's record once it meets `condition`, unless it has failed."""

    def met():
        record = client.job(job.id)
        assert record.error is None, record.error
        return condition(record) and record

    return wait_for(met, 400)


def reach(client, job, update):
    return until(client, job, lambda record: record.update >= update)


def finish(client, job):
    return until(client, job, lambda record: record.state == "succeeded")


def messages(client, job):
    return " ".join(event.message for event in client.events(job.id))
