"""The API's errors, and the problem document that answers each."""

from collections.abc import Mapping, Sequence
from typing import Any

import structlog
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from refetch.core.errors import ConflictError, ForbiddenError, InvalidError, NotFoundError
from refetch.core.spelling import did_you_mean, keys_at
from refetch.server.problem import MEDIA_TYPE, problem
from refetch.store.db.database import UNAVAILABLE, cause

log = structlog.get_logger()

_STATUSES = {ForbiddenError: 403, NotFoundError: 404, ConflictError: 409, InvalidError: 422}
_MOST_ERRORS = 10


RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {
        "description": text,
        "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
    }
    for status, text in (
        ("4XX", "The request was refused. `detail` names the cause."),
        ("503", "The database does not answer. Try again."),
    )
}


def install(app: FastAPI) -> None:
    app.add_exception_handler(HTTPException, _refused)
    app.add_exception_handler(RequestValidationError, _invalid)
    app.add_exception_handler(ValidationError, _invalid)
    for expected in _STATUSES:
        app.add_exception_handler(expected, _expected)
    for outage in UNAVAILABLE:
        app.add_exception_handler(outage, _unavailable)
    app.add_exception_handler(Exception, _unexpected)


async def _refused(_: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, HTTPException)
    return problem(error.status_code, error.detail, error.headers)


async def _expected(_: Request, error: Exception) -> JSONResponse:
    return problem(_STATUSES[type(error)], str(error))


async def _invalid(request: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, RequestValidationError | ValidationError)
    errors: Sequence[Any] = error.errors()
    if errors[0]["type"] == "json_invalid":
        return problem(422, f"The body is not valid JSON: {errors[0]['ctx']['error']}.")
    if isinstance(getattr(error, "body", None), bytes):
        return problem(422, "Send the body as JSON, with `Content-Type: application/json`.")
    skip = isinstance(error, RequestValidationError)  # its locations start with "body", "query" or "path"
    return problem(422, " ".join(_explain(request, detail, skip) for detail in errors[:_MOST_ERRORS]))


def _explain(request: Request, error: Mapping[str, Any], skip: int) -> str:
    """Never shows the input, which may hold a secret."""
    path = [str(part)[:100] for part in error["loc"][skip:] if part != "[key]"]
    text = error["msg"].removeprefix("Value error, ")
    if skip and error["type"] == "extra_forbidden":
        body = request.scope["route"].dependant.body_params[0].field_info.annotation
        hint = did_you_mean(str(error["loc"][-1])[:100], keys_at(body, path[:-1]))
        text = f"unknown field. {hint}" if hint else "unknown field"
    return f"{'.'.join(path) or 'body'}: {text}{'' if text.endswith('?') else '.'}"


def outage(error: BaseException) -> HTTPException:
    log.error("request failed", error=cause(error))
    return HTTPException(503, "The relay's database does not answer. Try again.", {"Retry-After": "1"})


async def _unavailable(request: Request, error: Exception) -> JSONResponse:
    return await _refused(request, outage(error))


async def _unexpected(_: Request, __: Exception) -> JSONResponse:
    return problem(500, "The relay met an unexpected error, which is in its log.")
