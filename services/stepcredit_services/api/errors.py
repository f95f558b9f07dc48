"""How errors become responses."""

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from redis import RedisError

from stepcredit_actors.store.jobs import Conflict, UnknownJob
from stepcredit_protocol.errors import InputError, StepcreditError

_STATUS = {UnknownJob: 404, Conflict: 409, InputError: 422, StepcreditError: 500}


def handle_errors(app: FastAPI) -> None:
    for kind in (StepcreditError, RequestValidationError, RedisError):
        app.add_exception_handler(kind, _error_response)


def _error_response(_: Request, error: Exception) -> JSONResponse:
    """Every error is `{"detail": a paragraph}`."""
    if isinstance(error, RedisError):
        return JSONResponse({"detail": "Redis is out of reach."}, 503)
    if isinstance(error, RequestValidationError):
        problems = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}." for e in error.errors()[:5]]
        return JSONResponse({"detail": " ".join(problems)}, 422)
    status = next(code for kind, code in _STATUS.items() if isinstance(error, kind))
    return JSONResponse({"detail": str(error)}, status)
