"""The FastAPI application."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from redis import RedisError

from stepcredit_actors.store.jobs import Conflict, RunStore, UnknownJob
from stepcredit_protocol.errors import InputError, StepcreditError
from stepcredit_services.api import credit, jobs, studies, viewer
from stepcredit_services.api.guard import Guard
from stepcredit_services.settings import Settings

_STATUS = {UnknownJob: 404, Conflict: 409, InputError: 422, StepcreditError: 500}


def create_app(store: RunStore, settings: Settings, metrics: CollectorRegistry) -> FastAPI:
    app = FastAPI(
        title="stepcredit",
        version=version("stepcredit"),
        redoc_url=None,
        separate_input_output_schemas=False,
    )
    app.state.store, app.state.settings = store, settings
    app.add_middleware(Guard, settings=settings)
    app.include_router(jobs.router)
    app.include_router(credit.router)
    app.include_router(studies.router)
    app.include_router(viewer.router)
    for kind in (StepcreditError, RequestValidationError, RedisError):
        app.add_exception_handler(kind, _error_response)

    @app.get("/healthz", tags=["operation"])
    def health() -> dict[str, str]:
        """The process is alive."""
        return {"status": "ok"}

    @app.get("/readyz", tags=["operation"])
    def ready() -> dict[str, str]:
        """Redis answers, so jobs are accepted."""
        store.redis.ping()
        return {"status": "ok"}

    @app.get("/metrics", tags=["operation"], response_class=Response)
    def prometheus() -> Response:
        return Response(generate_latest(metrics), media_type=CONTENT_TYPE_LATEST)

    return app


def _error_response(_: Request, error: Exception) -> JSONResponse:
    """Every error is `{"detail": a paragraph}`."""
    if isinstance(error, RedisError):
        return JSONResponse({"detail": "Redis is out of reach."}, 503)
    if isinstance(error, RequestValidationError):
        problems = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}." for e in error.errors()[:5]]
        return JSONResponse({"detail": " ".join(problems)}, 422)
    status = next(code for kind, code in _STATUS.items() if isinstance(error, kind))
    return JSONResponse({"detail": str(error)}, status)
