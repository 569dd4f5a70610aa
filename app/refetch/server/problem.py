"""An error, as an RFC 9457 problem document."""

from collections.abc import Mapping
from http import HTTPStatus

from pydantic import BaseModel, Field
from starlette.responses import JSONResponse

from refetch.core.security.redaction import printable

MEDIA_TYPE = "application/problem+json"


class Problem(BaseModel):
    type: str = Field("about:blank", description="Always `about:blank`, so go by `status`.")
    title: str = Field(description="The name of the HTTP status.")
    status: int = Field(description="The HTTP status.")
    detail: str = Field(description="The cause, in words.")


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    body = Problem(title=HTTPStatus(status).phrase, status=status, detail=printable(detail)[:2000])
    return JSONResponse(body.model_dump(), status, headers, MEDIA_TYPE)
