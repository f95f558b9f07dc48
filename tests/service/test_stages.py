"""Warm starts, and jobs that go on from others, on one real stack."""

import json
from pathlib import Path

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoModelForCausalLM

from tests.service.daemons import Daemon, finish, messages, until
from tests.support import job_document, run_cli

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]

WARM = {"expert_tasks": 12, "epochs": 20, "batch_episodes": 2, "learning_rate": 1e-2}
BATCHES = 120


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stages")
    flags = "--home", folder / "home", "--port", 0, "--allow-data", folder
    service = Daemon(folder / "log", "serve", *flags)
    service.folder = folder
    try:
        yield service
        service.stop()
    finally:
        service.kill()


def warm_job(model, updates):
    train = {"updates": updates, "keep_checkpoints": 1, "tensorboard": True}
    settings = WARM | {"checkpoint_every": 10}
    return job_document(model, warm_start=settings, train=train, eval={"group_size": 2})


@pytest.fixture(scope="module")
def unbroken(service, tiny_model):
    return finish(service.client, service.client.submit(warm_job(tiny_model, 4)))


def episodes(record):
    return [json.loads(line) for line in Path(record.path).read_text().splitlines()]


def test_a_warm_start_has_records_metrics_and_a_checkpoint(service, unbroken):
    client = service.client
    batches = list(client.warm_start(unbroken.id))
    assert [record.batch for record in batches] == list(range(1, BATCHES + 1))
    assert sum(r.loss for r in batches[-6:]) < 0.7 * sum(r.loss for r in batches[:6])
    assert unbroken.warm_start == batches[-1]
    assert service.metrics()["stepcredit_warm_start_batches_total",] >= BATCHES
    folder = Path(unbroken.model_path).parent
    events = EventAccumulator(str(folder.parent / "tensorboard" / "warm-start")).Reload()
    assert len(events.Scalars("warm_start/loss")) == BATCHES
    assert sorted(path.name for path in (folder / "checkpoints").iterdir()) == ["000000", "000004"]
    first, second, *_ = client.updates(unbroken.id)
    assert first.kl == pytest.approx(0, abs=1e-9)
    assert (first.logprob_gap < 1e-4, second.kl > 1e-6) == (True, True)


def test_an_evaluation_plays_each_task_as_a_group(unbroken):
    record = unbroken.evals[0]
    played = episodes(record)
    assert [episode["group"] for episode in played] == [f"eval-0-{n // 2}" for n in range(12)]
    assert record.tasks == 6
    assert record.success_rate == pytest.approx(sum(e["end"] == "success" for e in played) / 12)


def test_a_job_that_crashes_and_is_carried_on_ends_as_an_unbroken_one(
    service, tiny_model, unbroken
):
    client = service.client
    job = client.submit(warm_job(tiny_model, 2))
    until(client, job, lambda record: record.attempt and "Loading" in messages(client, job))
    learner = service.watch.one("ray::LearnerActor")
    until(client, job, lambda record: record.warm_start and record.warm_start.batch > 10)
    learner.kill()
    assert finish(client, job).attempt == 2
    assert "Resumed the warm start after batch" in messages(client, job)

    result = run_cli("resume", job.id, "--updates", 4, "--follow", "--url", service.url)
    assert result.returncode == 0, result.stderr
    job = client.job(job.id)
    assert [record.update for record in job.evals] == [0, 2, 4]
    for series, field in ((client.warm_start, "loss"), (client.updates, "kl")):
        ours, theirs = ([getattr(r, field) for r in series(j.id)] for j in (job, unbroken))
        assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-7)
    ours, theirs = (load_file(f"{j.model_path}/adapter_model.safetensors") for j in (job, unbroken))
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)


def test_jobs_go_on_from_each_others_results(service, unbroken, tmp_path):
    client = service.client
    (data := service.folder / "data.jsonl").write_text(Path(unbroken.evals[-1].path).read_text())
    whole = job_document(
        f"job:{unbroken.id}",
        model_={"lora_rank": None},
        warm_start={"data": str(data), "learning_rate": 1e-12},
        train={"updates": 0},
        eval={"tasks": 0},
    )
    whole = finish(client, client.submit(whole))
    assert (whole.warm_start.batches, whole.evals) == (2, [])
    last = job_document(f"job:{whole.id}", train={"updates": 1}, eval={"group_size": 2})
    last = finish(client, client.submit(last))
    before, after = (
        [episode["steps"] for episode in episodes(record)]
        for record in (unbroken.evals[-1], last.evals[0])
    )
    assert after == before

    result = run_cli("export", last.id, tmp_path / "out", "--merge", "--url", service.url)
    assert result.returncode == 0, result.stderr
    tokens = torch.arange(5, 25)[None]
    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "out")(tokens).logits
    adapted = AutoPeftModelForCausalLM.from_pretrained(last.model_path)(tokens).logits
    torch.testing.assert_close(merged, adapted, atol=1e-4, rtol=1e-4)


def test_a_line_that_does_not_fit_fails_the_job_before_a_model_loads(service, tiny_model):
    messages_ = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "x " * 99}]
    (data := service.folder / "long.jsonl").write_text(f"\n{json.dumps({'messages': messages_})}")
    client = service.client
    job = client.wait(client.submit(job_document(tiny_model, warm_start={"data": str(data)})).id)
    assert (job.state, job.error_kind) == ("failed", "input")
    assert "long.jsonl, line 2, step 1" in job.error
    assert "Loading" not in messages(client, job)
