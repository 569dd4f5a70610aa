"""The Redis target, which delivers a message by deleting the cache's keys with UNLINK.

The subscription's key templates give the Redis keys of each changed resource. If a message doesn't say enough to
fill them in, as with a resync, the keys are found with SCAN.
"""

import asyncio
import re
import ssl
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import orjson
from redis import exceptions
from redis.asyncio import Connection

from refetch.core.message.key_templates import PLACEHOLDERS, KeySpace, KeyTemplate
from refetch.core.message.messages import Body
from refetch.core.security.addresses import Network
from refetch.core.subscription.spec import DeliveryStyle, Spec, Subscription
from refetch.loops import in_background
from refetch.net.egress.client import Egress
from refetch.targets.target import Answer, Target, check_for_cache

ANSWER_SECONDS = 15.0  # Redis has this long to answer each command.
# One delivery attempt scans for this long, and the next one goes on from there. Between attempts, the worker
# notices if the subscription was paused, edited or taken over by another replica.
SCAN_SECONDS = 2.0
_KEYS_AT_ONCE = 1000
_IDLE_SECONDS = 4.0
_IDLE_SECONDS_IN_SCAN = 120.0
_MEANINGS: Mapping[type[Exception], str] = {
    exceptions.AuthenticationError: "Redis refused the login, so check the user and password in the URL",
    exceptions.NoPermissionError: "the Redis user needs +unlink, +scan and +select, and the templates' keys",
    exceptions.ReadOnlyError: "this Redis is a read-only replica, so give the primary's URL",
    exceptions.ResponseError: "Redis answered with an error",
    exceptions.InvalidResponse: "the answer is not from a Redis",
    exceptions.ConnectionError: "the connection to Redis failed. It may be restarting, or need TLS (rediss://)",
}


class Redis(Target):
    def check(self, spec: Spec) -> None:
        _address(spec)
        _templates(spec)
        check_for_cache(spec)
        if spec.headers:
            raise ValueError("Redis takes no `headers`; leave them out")

    def style(self, spec: Spec) -> DeliveryStyle:
        return DeliveryStyle.of(spec, "sent", purges=True)

    async def check_address(self, spec: Spec, egress: Egress) -> None:
        await egress.check_dial(_address(spec).host)

    async def send(self, subscription: Subscription, key: str, body: Body, egress: Egress, now: float) -> Answer:
        try:
            if body.type == "subscription.test":
                return await _test(subscription.spec, egress)
            return await _deliver(subscription, key, body, egress)
        except (TimeoutError, exceptions.TimeoutError):
            return Answer(
                f"no answer within {ANSWER_SECONDS:g} s. Check the port, and the choice of redis:// or rediss://"
            )
        except OSError as problem:
            return Answer(problem.strerror or str(problem))
        except exceptions.RedisError as problem:
            if isinstance(problem.__context__, ssl.SSLError):
                return Answer(f"TLS with Redis failed: {problem.__context__}")
            meaning = next((text for kind, text in _MEANINGS.items() if isinstance(problem, kind)), None)
            return Answer(f"{meaning}: {problem}" if meaning else str(problem))


class _Address(NamedTuple):
    host: str
    port: int
    tls: bool
    database: int
    user: str | None
    password: str | None


def _address(spec: Spec) -> _Address:
    """Parses the subscription's URL. No error quotes any of it, since a mistyped password can be in any part."""
    if spec.url is None:
        raise ValueError('`url` is required where `target` is "redis"')
    if not spec.url.startswith(("redis://", "rediss://")):
        raise ValueError("url: must start with redis://, or rediss:// for TLS")
    try:
        parts = urlsplit(spec.url)
        host, port = (parts.hostname or "").encode("idna").decode(), 6379 if parts.port is None else parts.port
        if not (host and port and spec.url.isprintable()) or " " in spec.url or "@" in parts.path + parts.fragment:
            raise ValueError
    except ValueError:
        form = "redis://USER:PASSWORD@HOST:PORT/DATABASE"
        raise ValueError(
            f"url: must look like {form}, with any / ? # [ ] or space in the login percent-encoded"
        ) from None
    if parts.query or parts.fragment:
        raise ValueError("url: takes no options after ? or #. The database is its path, as in redis://HOST/2")
    if not re.fullmatch(r"(/[0-9]{0,9})?", parts.path):
        raise ValueError("url: its path must be a database number, as in redis://HOST/2")
    if parts.username and not parts.password:
        raise ValueError("url: has a user and no password. A password alone is written redis://:PASSWORD@HOST")
    user, password = (unquote(text) if text else None for text in (parts.username, parts.password))
    return _Address(host, port, parts.scheme == "rediss", int(parts.path[1:] or 0), user, password)


def _templates(spec: Spec) -> list[KeyTemplate]:
    if spec.redis is None:
        raise ValueError('`redis.keys` is required where `target` is "redis", as in ["shop:{type}:{id}"]')
    return [KeyTemplate(text) for text in spec.redis.keys]


@dataclass
class _Scan:
    """The progress of the scans for one message, which is kept from one delivery attempt to the next."""

    message: str
    left: list[KeySpace]
    cursor: int = 0
    unlinked: int = 0


class _Link(Connection):
    """A Redis connection over a socket that is already open, and whose address was checked. It can't open another."""

    def __init__(self, spec: Spec, allowed: Sequence[Network], arguments: Mapping[str, Any]) -> None:
        host, port, _, database, user, password = _address(spec)
        super().__init__(
            host=host, port=port, db=database, username=user, password=password, protocol=2, socket_timeout=None
        )
        self.spec, self.allowed, self._arguments = spec, allowed, arguments
        # A SCAN cursor is not valid after Redis restarts or fails over, so it is kept only as long as the socket.
        self.scan: _Scan | None = None

    def _connection_arguments(self) -> Mapping[str, Any]:
        """redis-py has no public way to take an open socket, so pyproject.toml bounds its version."""
        return self._arguments

    async def close(self) -> None:
        await self.disconnect(nowait=True)

    def abort(self) -> None:
        in_background(self.close())

    async def ask(self, *command: str | bytes | int) -> Any:
        async with asyncio.timeout(ANSWER_SECONDS):
            await self.send_command(*command)
            return await self.read_response()

    async def unlink(self, keys: Sequence[str | bytes]) -> int:
        starts = range(0, len(keys), _KEYS_AT_ONCE)
        return sum([await self.ask("UNLINK", *keys[start : start + _KEYS_AT_ONCE]) for start in starts])


async def _connect(spec: Spec, egress: Egress) -> _Link:
    address, allowed = _address(spec), egress.policy.allowed
    async with asyncio.timeout(ANSWER_SECONDS):
        socket = await egress.dial(address.host, address.port)
        tls = {"ssl": egress.tls, "server_hostname": address.host} if address.tls else {}
        link = _Link(spec, allowed, {"sock": socket, **tls})
        try:
            await link.connect()  # type: ignore[no-untyped-call]
            _check_server(await link.ask("HELLO", 2))
        except BaseException:
            await link.close()
            raise
    return link


def _check_server(hello: object) -> None:
    """Refuses a cluster, a sentinel or a replica. A scan of one could succeed and still leave stale keys behind."""
    facts = hello if isinstance(hello, list) else []
    mode, role = (facts[facts.index(name) + 1] if name in facts[:-1] else None for name in (b"mode", b"role"))
    if mode == b"cluster":
        raise exceptions.RedisError("Redis Cluster is not supported. Use a webhook that unlinks with a cluster client")
    if mode == b"sentinel":
        raise exceptions.RedisError("this is a Redis Sentinel, so give the primary's URL")
    if role == b"replica":
        raise exceptions.RedisError("this Redis is a replica, so give the primary's URL")


async def _test(spec: Spec, egress: Egress) -> Answer:
    """Tries each command that a delivery needs, on keys that no resource has."""
    values = dict.fromkeys(PLACEHOLDERS, "refetch:test")
    link = await _connect(spec, egress)
    try:
        await link.ask("SCAN", 0, "COUNT", 1)
        return _unlinked(
            await link.unlink([key for one in _templates(spec) if one.names and (key := one.fill(values))])
        )
    finally:
        await link.close()


async def _deliver(subscription: Subscription, key: str, body: Body, egress: Egress) -> Answer:
    spec, data = subscription.spec, orjson.loads(body.data)["data"]
    # An unfinished scan keeps its connection under its message's key. Each other message in flight needs one too.
    idle, shared = egress.slots.idle, [(subscription.id, number) for number in range(subscription.style.max_in_flight)]
    link = next(filter(None, map(idle.take, [key, *shared])), None)
    if not (isinstance(link, _Link) and link.spec == spec and link.allowed == egress.policy.allowed):
        if link is not None:
            link.abort()
        link = await _connect(spec, egress)
    try:
        if body.type == "source.resync":
            answer = await _resync(link, subscription, key, data["source"], data.get("resource_types"))
        else:
            answer = await _invalidate(link, subscription, key, data["source"], data.get("resources", ()))
    except BaseException:
        await link.close()
        raise
    if answer.unfinished:
        idle.keep(key, link, _IDLE_SECONDS_IN_SCAN)
    else:
        idle.keep(next((name for name in shared if name not in idle), shared[0]), link, _IDLE_SECONDS)
    return answer


def _keys(spec: Spec, source: str, resources: Sequence[Mapping[str, Any]]) -> list[str]:
    templates = _templates(spec)
    made = {
        template.fill({"source": source, "type": resource["type"], "id": resource["id"], "key": key})
        for resource in resources
        for key in {resource["key"], resource.get("former_key"), *resource.get("earlier_keys", ())}
        for template in templates
    }
    return [key for key in made if key is not None]


async def _invalidate(
    link: _Link, subscription: Subscription, message: str, source: str, resources: Sequence[Mapping[str, Any]]
) -> Answer:
    """Unlinks the resources' keys. If the message lacks some of a resource's keys, it scans for them."""
    if link.scan is None or link.scan.message != message:
        unlinked, spaces = await link.unlink(_keys(subscription.spec, source, resources)), []
        if unsure := [resource for resource in resources if resource.get("keys_missing")]:
            choices = {name: {resource[name] for resource in unsure} for name in ("type", "id")}
            known = {"source": [source], "key": subscription.batch_format.filter.keys, **choices}
            spaces = [KeySpace(one, known) for one in _templates(subscription.spec) if "key" in one.names]
        link.scan = _Scan(message, spaces, unlinked=unlinked)
    return await _go_on(link, link.scan)


async def _resync(
    link: _Link, subscription: Subscription, message: str, source: str, known_types: list[str] | None
) -> Answer:
    if link.scan is None or link.scan.message != message:
        types, ids, keys = subscription.batch_format.filter
        choices = {"source": [source], "type": types or known_types, "id": ids, "key": keys}
        templates = _templates(subscription.spec)
        if choices["type"] is None and any("type" in template.names for template in templates):
            return Answer(
                f'the types of "{source}" are not known, so a resync can\'t tell its keys from others that fit '
                '{type}. List them in this subscription, as in resource_types = ["product", "brand"]'
            )
        link.scan = _Scan(message, [KeySpace(template, choices) for template in templates])
    return await _go_on(link, link.scan)


async def _go_on(link: _Link, scan: _Scan) -> Answer:
    deadline = time.monotonic() + SCAN_SECONDS
    while scan.left:
        space = scan.left[-1]
        cursor, found = await link.ask("SCAN", scan.cursor, "MATCH", space.glob, "COUNT", _KEYS_AT_ONCE)
        scan.unlinked += await link.unlink([key for key in found if key in space])
        scan.cursor = int(cursor)
        if not scan.cursor:
            scan.left.pop()
        if scan.left and time.monotonic() >= deadline:
            return Answer(unfinished=True)
    link.scan = None
    return _unlinked(scan.unlinked)


def _unlinked(count: int) -> Answer:
    return Answer(reply=f"unlinked {count:,} {'key' if count == 1 else 'keys'}".encode())
