"""What the API and the scheduler both serve: health checks and metrics, behind the guard."""

from collections.abc import Callable
from importlib.metadata import version

from fastapi import FastAPI, HTTPException, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from stepcredit_actors.store.jobs import RunStore
from stepcredit_services.api.errors import handle_errors
from stepcredit_services.api.guard import Guard
from stepcredit_services.settings import Settings


def operation_app(
    store: RunStore,
    settings: Settings,
    metrics: CollectorRegistry,
    healthy: Callable[[], bool] = lambda: True,
) -> FastAPI:
    app = FastAPI(
        title="stepcredit",
        version=version("stepcredit"),
        redoc_url=None,
        separate_input_output_schemas=False,
    )
    app.state.store, app.state.settings = store, settings
    app.add_middleware(Guard, settings=settings)
    handle_errors(app)

    @app.get("/healthz", tags=["operation"])
    async def health() -> dict[str, str]:
        """The process is alive."""
        if not healthy():
            raise HTTPException(503, "The scheduler is stuck.")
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
