"""Purging a CDN or a Varnish by tag."""

import json
from contextlib import suppress

import orjson

from refetch.core.messages import Body
from refetch.core.subscription import Manner, Purge, Spec, Subscription
from refetch.targets import http
from refetch.targets.connection import Connection
from refetch.targets.egress import Egress
from refetch.targets.response import Response
from refetch.targets.target import Answer, Target, check_for_cache, check_http

_REPLY_BYTES = 1024 * 1024


class SurrogateKeys(Target):
    def check(self, spec: Spec) -> None:
        check_http(spec)
        check_for_cache(spec)

    def manner(self, spec: Spec) -> Manner:
        return Manner.of(spec, "sent", purges=True, tags=True, purge=spec.purge)

    async def send(self, subscription: Subscription, key: str, body: Body, egress: Egress, now: float) -> Answer:
        tags = body.tags or ["refetch:test"]  # two parts, so no real entry's tag
        first, *rest = _parts(tags, subscription.spec.purge) if body.resources == 1 else [tags]
        answer = await _purge(subscription, key, first, egress, now)
        for number, part in enumerate(rest, 2):
            if answer.error is None:
                answer = await _purge(subscription, f"{key}-{number}", part, egress, now)
        return answer


def _parts(tags: list[str], purge: Purge) -> list[list[str]]:
    """A batch is cut to fit one request, but a single resource with many former keys may still not."""
    parts, length = [list[str]()], 0
    for name in tags:
        if not purge.fits(len(parts[-1]) + 1, length + len(name)):
            parts, length = [*parts, []], 0
        parts[-1].append(name)
        length += len(name)
    return parts


async def _purge(subscription: Subscription, key: str, tags: list[str], egress: Egress, now: float) -> Answer:
    purge = subscription.spec.purge
    if purge.json_field is None:
        headers, data = {purge.header: purge.separator.join(tags)}, b""
    else:
        data = orjson.dumps({purge.json_field: tags})
        headers = http.signed_json(subscription, key, data, now)
    return await http.exchange(egress, subscription, key, purge.method, headers, data, now, _read_outcome)


async def _read_outcome(connection: Connection, response: Response) -> tuple[bytes, str | None]:
    """A purge API may refuse in the JSON of a 2xx, so JSON that never ends is no proof of a purge either."""
    reply = await connection.read(_REPLY_BYTES, http.ANSWER_SECONDS)
    with suppress(ValueError, RecursionError):
        document = json.loads(reply)
        refused = isinstance(document, dict) and document.get("success") is False
        return reply, f'answered {response.status} with "success": false' if refused else None
    whole = response.complete and len(response.body) <= _REPLY_BYTES
    if not whole and ("json" in response.header("Content-Type").lower() or reply.lstrip().startswith(b"{")):
        return (
            reply,
            f"answered {response.status} with JSON that did not end within {http.ANSWER_SECONDS:g} s and 1 MiB",
        )
    return reply, None
