"""Refusing a large request body. FastAPI's own limit answers in plain text, and doesn't name the limit."""

from fastapi import HTTPException
from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope

MAX_BODY_BYTES = 1024 * 1024


def limited(scope: Scope, receive: Receive) -> Receive:
    declared, received = int(Headers(scope=scope).get("content-length", 0)), 0

    async def receive_within_limit() -> Message:
        nonlocal received
        if declared <= MAX_BODY_BYTES:
            message = await receive()
            received += len(message.get("body", b""))
            if received <= MAX_BODY_BYTES:
                return message
        raise HTTPException(413, "The request body is larger than the limit of 1 MiB.")

    return receive_within_limit
