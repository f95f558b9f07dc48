"""From a job file to a checked job with every default filled in. Loads no model."""

from collections.abc import Iterable
from pathlib import Path

from stepcredit.agent.template import compile_template
from stepcredit.credit import resolve_options
from stepcredit.envs.registry import env_reference
from stepcredit_protocol.documents import read_document
from stepcredit_protocol.errors import InputError
from stepcredit_protocol.job import JobSpec
from stepcredit_protocol.overrides import override_job, parse_assignments
from stepcredit_protocol.validation import validate

DEMO_JOB = Path(__file__).with_name("demo.yaml")


def read_job(path: Path, assignments: Iterable[str] = ()) -> JobSpec:
    """The job in a file, changed by `--set` values."""
    document = read_document(path)
    if not isinstance(document, dict):
        raise InputError(f"{path} holds no job. A job needs at least model.name and env.name.")
    return resolve_job(override_job(document, parse_assignments(assignments)))


def resolve_job(document: object) -> JobSpec:
    """Check all that can be checked without importing the user's code."""
    job = validate(JobSpec, document)
    env_reference(job.env.name)
    compile_template(job.agent)
    resolved = job.model_dump()
    resolved["name"] = job.name or job.env.name
    resolved["agent"]["history_content"] = job.agent.shown_history
    resolved["train"]["learning_rate"] = job.learning_rate
    resolved["credit"] |= resolve_options(job.credit.method, job.credit.options, "credit")
    return validate(JobSpec, resolved)
