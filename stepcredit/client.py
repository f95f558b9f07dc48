"""The Python client of the REST API."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, Self, TypeVar

import httpx

from stepcredit_protocol.errors import InputError, StepcreditError, summarize
from stepcredit_protocol.job import JobSpec
from stepcredit_protocol.records import Event, JobRecord, Page, Record, SavedFile, UpdateRecord

__all__ = ["Client", "InputError", "StepcreditError"]

DEFAULT_URL = "http://127.0.0.1:8000"

Item = TypeVar("Item", bound=Record)


class Client:
    """Talks to `url`, which defaults to `STEPCREDIT_URL`, with `STEPCREDIT_TOKEN`.

    A request that the server refuses raises InputError. Other failures raise StepcreditError.
    """

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        url = url or os.environ.get("STEPCREDIT_URL") or DEFAULT_URL
        token = token or os.environ.get("STEPCREDIT_TOKEN")
        self._http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=30,
            # A proxy from the environment cannot reach this machine's loopback.
            trust_env=httpx.URL(url).host not in ("127.0.0.1", "localhost", "::1"),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def submit(
        self, job: JobSpec | Mapping[str, Any], *, idempotency_key: str | None = None
    ) -> JobRecord:
        """Queue a job. Repeating a call with the same key returns the first call's job."""
        body = job.model_dump(mode="json") if isinstance(job, JobSpec) else job
        headers = {"Idempotency-Key": idempotency_key} if idempotency_key else {}
        return JobRecord.model_validate(self._send("POST", "", json=body, headers=headers))

    def job(self, job_id: str) -> JobRecord:
        return JobRecord.model_validate(self._send("GET", f"/{job_id}"))

    def cancel(self, job_id: str) -> JobRecord:
        return JobRecord.model_validate(self._send("POST", f"/{job_id}/cancel"))

    def resume(self, job_id: str) -> JobRecord:
        """Queue a failed or cancelled job again. It goes on from its last checkpoint."""
        return JobRecord.model_validate(self._send("POST", f"/{job_id}/resume"))

    def jobs(self) -> Iterator[JobRecord]:
        """Newest first."""
        return self._items(JobRecord, "")

    def updates(self, job_id: str, *, after: int = 0) -> Iterator[UpdateRecord]:
        return self._items(UpdateRecord, f"/{job_id}/updates", str(after))

    def events(self, job_id: str, *, after: str | None = None) -> Iterator[Event]:
        """The events so far, or those that follow the one whose `id` is `after`."""
        return self._items(Event, f"/{job_id}/events", after)

    def rollouts(self, job_id: str) -> Iterator[SavedFile]:
        return self._items(SavedFile, f"/{job_id}/rollouts")

    def checkpoints(self, job_id: str) -> Iterator[SavedFile]:
        return self._items(SavedFile, f"/{job_id}/checkpoints")

    def _items(self, kind: type[Item], path: str, cursor: str | None = None) -> Iterator[Item]:
        while True:
            answer = self._send("GET", path, params={"cursor": cursor} if cursor else {})
            page = Page[Any].model_validate(answer)
            yield from map(kind.model_validate, page.items)
            if (cursor := page.next) is None:
                return

    def _send(self, method: str, path: str, **options: Any) -> Any:
        try:
            response = self._http.request(method, f"/v1/jobs{path}", **options)
        except httpx.HTTPError as error:
            raise StepcreditError(
                f"Cannot reach the server at {self._http.base_url}. {summarize(error)}"
            ) from error
        try:
            answer = response.json()
            if response.is_success:
                return answer
            detail = answer["detail"]
        except (ValueError, KeyError, TypeError):
            raise StepcreditError(
                f"{response.url} gave status {response.status_code} and no stepcredit answer."
            ) from None
        raise (InputError if response.is_client_error else StepcreditError)(detail)
