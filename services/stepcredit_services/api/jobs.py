"""The routes under /v1/jobs."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request, Response

from stepcredit.jobs import resolve_job
from stepcredit_actors.store.jobs import RunStore, UnknownJob
from stepcredit_protocol.documents import decode_text, parse_document
from stepcredit_protocol.records import Event, JobRecord, Page, SavedFile, UpdateRecord
from stepcredit_services.api.allowances import check_allowed

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])


def _store(request: Request) -> RunStore:
    store: RunStore = request.app.state.store
    return store


def _job_id(job_id: str) -> str:
    if not job_id.isalnum():  # It becomes part of a Redis key.
        raise UnknownJob(job_id)
    return job_id


async def _document(request: Request) -> bytes:
    return await request.body()


Store = Annotated[RunStore, Depends(_store)]
JobId = Annotated[str, Depends(_job_id)]
Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[int, Query(ge=0, le=2**53, description="`next` of the page before")]

# The body is read as a job file is, so that both give the same job and the same messages.
_JOB = {"schema": {"$ref": "#/components/schemas/JobSpec"}}
_BODY: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "content": {"application/json": _JOB, "application/yaml": _JOB},
    }
}


@router.post("", status_code=201, openapi_extra=_BODY)
def submit(
    body: Annotated[bytes, Depends(_document)],
    store: Store,
    request: Request,
    response: Response,
    idempotency_key: Annotated[str | None, Header()] = None,
) -> JobRecord:
    """Queue a job. The same `Idempotency-Key` and job give the same record."""
    job = resolve_job(parse_document(decode_text(body, "The body"), "The body"))
    check_allowed(job, request.app.state.settings.allow)
    record = store.submit(job, idempotency_key)
    response.headers["Location"] = f"{router.prefix}/{record.id}"
    return record


@router.get("")
def list_jobs(store: Store, cursor: Cursor = 0, limit: Limit = 100) -> Page[JobRecord]:
    """Newest first."""
    return store.jobs(cursor or None, limit)


@router.get("/{job_id}")
def get_job(job: JobId, store: Store) -> JobRecord:
    return store.job(job)


@router.post("/{job_id}/cancel")
def cancel(job: JobId, store: Store) -> JobRecord:
    return store.cancel(job)


@router.post("/{job_id}/resume")
def resume(job: JobId, store: Store) -> JobRecord:
    """Queue a failed or cancelled job again. It goes on from its last checkpoint."""
    return store.resume(job)


@router.get("/{job_id}/updates")
def updates(
    job: JobId, store: Store, cursor: Cursor = 0, limit: Limit = 1000
) -> Page[UpdateRecord]:
    return store.series(job, "updates", UpdateRecord, cursor, limit)


@router.get("/{job_id}/rollouts")
def rollouts(job: JobId, store: Store, cursor: Cursor = 0, limit: Limit = 1000) -> Page[SavedFile]:
    return store.series(job, "rollouts", SavedFile, cursor, limit)


@router.get("/{job_id}/checkpoints")
def checkpoints(
    job: JobId, store: Store, cursor: Cursor = 0, limit: Limit = 1000
) -> Page[SavedFile]:
    return store.series(job, "checkpoints", SavedFile, cursor, limit)


@router.get("/{job_id}/events")
def events(
    job: JobId,
    store: Store,
    cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,18}-[0-9]{1,18}$")] = None,
    limit: Limit = 1000,
) -> Page[Event]:
    return store.events(job, cursor, limit)
