"""The routes that receive an upstream's own webhooks and handshakes, with their metrics and logs."""

import asyncio
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Annotated, Any

import structlog
from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from refetch import telemetry
from refetch.api.access import ADMIN, TheRelay
from refetch.api.bodies import MAX_BODY_BYTES, InflationQueue
from refetch.api.schemas import Accepted, SourceName, Time
from refetch.core.errors import InvalidError, NotFoundError
from refetch.ingest.webhooks.formats import (
    InflatedTooLargeError,
    UnreadableError,
    UnsupportedEncodingError,
    WebhookRequest,
)
from refetch.ingest.webhooks.handshakes import Answer
from refetch.ingest.webhooks.inbound import InboundWebhook
from refetch.ingest.webhooks.verification import UnprovenError
from refetch.relay import Relay
from refetch.store.changes import ingest
from refetch.store.source import verification_tokens

log = structlog.get_logger()
router = APIRouter(prefix="/v1/sources", tags=["Sources"])

MAX_WEBHOOK_BYTES = 25 * 1024 * 1024  # below `MAX_HELD_BYTES`, or one large body would evict itself
_LOG_SECONDS = 60
_STATUSES: dict[type[Exception], int] = {
    UnreadableError: 400,
    UnprovenError: 401,
    NotFoundError: 404,
    InflatedTooLargeError: 413,
    UnsupportedEncodingError: 415,
    InvalidError: 422,
}
_OUTCOMES = {401: "unproven", 404: "unknown_source", 413: "too_large", 422: "too_large"}
_OTHER_REPLIES: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "The answer to a handshake. Or an empty reply to a webhook, if `webhook.reply_status` is 200.",
        "content": {"text/plain": {}, "application/json": {}},
    },
    204: {"description": "The reply to a webhook, if `webhook.reply_status` is 204."},
}
_ECHO: dict[int | str, dict[str, Any]] = {200: {"description": "The challenge.", "content": {"text/plain": {}}}}
# The route reads its request by the source's settings, so FastAPI can't work out these parts of its document.
_REQUEST: dict[str, Any] = {
    "parameters": [
        {
            "name": name,
            "in": "header",
            "schema": {"type": "string"},
            "description": f"{meaning} Needed unless the source sets another proof than Standard Webhooks.",
        }
        for name, meaning in (
            ("webhook-id", "The same on every retry."),
            ("webhook-timestamp", "Seconds since the epoch."),
            ("webhook-signature", "`v1,` and the signature of the id, the timestamp and the exact body."),
        )
    ],
    "requestBody": {
        "description": "The upstream's own. The source's `webhook` settings say where it names the resource.",
        "content": {"application/json": {"schema": {}}},
    },
}


class VerificationToken(BaseModel):
    token: str = Field(description="As it was sent. Nothing proves who sent it.")
    received_at: Time = Field(description="When it last came.")


class VerificationTokens(BaseModel):
    data: list[VerificationToken] = Field(description="Up to 20 from the last hour, newest first.")


class Intake:
    """State shared by a replica's webhook routes. Anyone can call them, so it limits the work that they cause."""

    def __init__(self) -> None:
        self._logged_at: dict[tuple[str, str], float] = {}
        self.inflation = InflationQueue()
        self.storing_token = asyncio.Lock()  # so that unproven requests take one database connection at most

    def trace(self, relay: Relay, name: str, outcome: str, cause: str | None = None) -> None:
        """Counts a webhook, and logs its cause at most once a minute for each source and outcome."""
        source, now = name if name in relay.config.sources else telemetry.OTHERS, relay.clock.steady()
        telemetry.WEBHOOKS.labels(source, outcome).inc()
        if cause is not None and now - self._logged_at.get((source, outcome), -math.inf) >= _LOG_SECONDS:
            self._logged_at[source, outcome] = now
            what = "webhook named no resource" if outcome == "poll" else "webhook refused"
            log.warning(what, source=name, outcome=outcome, cause=cause)

    @contextmanager
    def recording_refusals(self, relay: Relay, name: str) -> Iterator[None]:
        try:
            yield
        except HTTPException as error:
            outcome = "unreadable" if error.status_code == 405 else _OUTCOMES.get(error.status_code, "unfinished")
            self.trace(relay, name, outcome, error.detail)
            raise
        except tuple(_STATUSES) as error:
            status = next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)
            self.trace(relay, name, _OUTCOMES.get(status, "unreadable"), str(error))
            raise HTTPException(status, str(error)) from None


@router.post(
    "/{name}/webhook", status_code=202, response_model=Accepted, responses=_OTHER_REPLIES, openapi_extra=_REQUEST
)
async def receive_webhook(name: SourceName, request: Request, relay: TheRelay) -> Accepted | Response:
    """The upstream's own webhook. It takes a signature or a secret instead of a key, and is stored before the reply.

    One that names no resource has the source polled now. The body is JSON or a form, and may be gzipped.
    """
    intake: Intake = request.app.state.webhook_intake
    with intake.recording_refusals(relay, name):
        webhook = _webhook_of(relay, name)
        has_relations = relay.config.sources[name].remembers_relations
        # A body that holds the secret must be parsed before it is verified, so its limit is lower.
        limit = request.state.max_body_bytes = MAX_BODY_BYTES if webhook.settings.secret_path else MAX_WEBHOOK_BYTES
        received = WebhookRequest(request.headers, request.query_params, await request.body())
        if (answer := webhook.handshakes.answer_unproven(received)) is not None:
            return await _end_handshake(intake, relay, name, answer)
        read = partial(webhook.read, received, limit, relay.clock())
        delivery = await intake.inflation.run(read, len(received.body)) if received.is_compressed else read()
    notice = delivery.notice
    stored = await ingest.record_webhook(
        relay.database, name, delivery.id, notice.changes, notice.poll, relay.clock(), has_relations=has_relations
    )
    if delivery.answer is not None:
        return await _end_handshake(intake, relay, name, delivery.answer)
    intake.trace(relay, name, "poll" if notice.poll else "stored" if stored else "ignored", notice.warning)
    status = webhook.settings.reply_status
    return Accepted(accepted=stored) if status == 202 else Response(status_code=status)


@router.get("/{name}/webhook", response_class=Response, responses=_ECHO)
async def answer_webhook_challenge(
    name: SourceName,
    request: Request,
    relay: TheRelay,
    challenge: Annotated[str, Query(description="The parameter's real name is in `webhook.challenge_param`.")] = "",
) -> Response:
    """Echoes the challenge with which an upstream tests the address, if the source sets `webhook.challenge_param`."""
    intake: Intake = request.app.state.webhook_intake
    with intake.recording_refusals(relay, name):
        answer = _webhook_of(relay, name).handshakes.answer_unproven(WebhookRequest({}, request.query_params, b""))
        if answer is None:
            detail = "Send webhooks by POST. A GET must have the parameter that `webhook.challenge_param` names."
            raise HTTPException(405, detail, {"Allow": "POST"})
    return await _end_handshake(intake, relay, name, answer)


@router.get("/{name}/webhook/verification-tokens", dependencies=[ADMIN])
async def list_verification_tokens(name: SourceName, relay: TheRelay, response: Response) -> VerificationTokens:
    """The tokens that came in the source's `webhook.verification_token_field`, as Notion sends one.

    Anyone can send a token. Use one as the webhook's secret only after the upstream has accepted it.
    """
    if name not in relay.config.sources:
        raise NotFoundError(f'There is no source "{name}".')
    response.headers["Cache-Control"] = "no-store"
    tokens = await verification_tokens.newest_first(relay.database, name, relay.clock())
    return VerificationTokens(data=[VerificationToken(token=token, received_at=at) for token, at in tokens])


def _webhook_of(relay: Relay, name: str) -> InboundWebhook:
    if (webhook := relay.webhooks.get(name)) is None:
        raise NotFoundError(f'No source "{name}" takes webhooks. Set its `webhook_secret_env`.')
    return webhook


async def _end_handshake(intake: Intake, relay: Relay, name: str, answer: Answer) -> Response:
    if answer.verification_token is not None:
        async with intake.storing_token:
            await verification_tokens.add(relay.database, name, answer.verification_token, relay.clock())
    intake.trace(relay, name, "challenge")
    headers = {**answer.headers, "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
    return Response(answer.text, media_type=answer.media_type, headers=headers)
