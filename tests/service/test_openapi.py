"""Schemathesis against every route that the API's own OpenAPI document lists."""

import subprocess
import sys
from pathlib import Path

import pytest

from stepcredit_actors.store.lease import Lease
from tests.service.made_up import record_run
from tests.support import make_job

# A body that fits the schema can still be refused: the schema cannot say which names exist.
# And the other way round, a section may be null, and a stray query parameter is ignored.
UNCHECKED = "positive_data_acceptance,negative_data_rejection"


@pytest.mark.slow
@pytest.mark.parametrize("known_job", [False, True])
def test_the_api_does_what_its_document_says(http_server, store, tmp_path, known_job):
    job = store.submit(make_job("m"))
    lease = Lease.claim(store, job.id)
    lease.succeed(record_run(lease, tmp_path, [1, 2]))
    (tmp_path / "schemathesis.toml").write_text(
        f'parameters = {{job_id = "{job.id}", update = 2, name = "rollouts/000001.jsonl"}}'
        if known_job
        else ""
    )
    only = ["--include-path-regex", "job_id", "--exclude-method", "DELETE"] if known_job else []
    with http_server(token="sesame") as url:
        command = [
            *(Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json"),
            *("--header", "Authorization: Bearer sesame", "--seed", "0", "--max-examples", "15"),
            *("--checks", "all", "--exclude-checks", UNCHECKED, "--generation-database", "none"),
            *("--phases", "examples,coverage,fuzzing", "--max-redirects", "0"),
            *("--suppress-health-check", "all", "--request-timeout", "120", "--no-color", *only),
        ]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "generated" in result.stdout
    assert "Unresolvable" not in result.stdout
