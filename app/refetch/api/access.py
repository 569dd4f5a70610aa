"""Who is asking, and what they may do."""

from typing import Annotated, Literal, NamedTuple

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPBearer

from refetch.core.signing import hash_token, matches_any
from refetch.relay import Relay
from refetch.store import subscriptions

Role = Literal["api key", "read key", "token"]

_bearer = HTTPBearer(
    scheme_name="bearer",
    description="`REFETCH_API_KEY`. Some routes also take `REFETCH_READ_KEY` or a subscription's token.",
    auto_error=False,
)


class Caller(NamedTuple):
    role: Role
    subscription_id: str | None = None


async def _relay(request: Request) -> Relay:
    relay: Relay = request.app.state.relay
    return relay


async def identify(request: Request) -> Caller:
    relay = await _relay(request)
    if credentials := await _bearer(request):
        # Hashes are compared, so that timing shows neither a key's content nor its length.
        given = hash_token(credentials.credentials.strip())
        if matches_any(given, map(hash_token, relay.settings.api_keys)):
            return Caller("api key")
        if matches_any(given, map(hash_token, relay.settings.read_keys)):
            return Caller("read key")
        if (id := await subscriptions.id_for_token(relay.database, given)) is not None:
            return Caller("token", id)
    detail = "The key is not one that this relay knows." if credentials else "Send `Authorization: Bearer KEY`."
    raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


class Allow:
    """The API key opens everything. A token opens only routes about its subscription or that one's sources."""

    def __init__(self, *roles: Role) -> None:
        self._roles = ("api key", *roles)

    async def __call__(self, request: Request, _: Annotated[object, Depends(_bearer)]) -> Caller:
        caller = await identify(request)
        if caller.role not in self._roles or (caller.subscription_id and not await _is_own(request, caller)):
            raise HTTPException(403, f"This {caller.role} does not open this route. Use the API key.")
        return caller


async def _is_own(request: Request, caller: Caller) -> bool:
    assert caller.subscription_id is not None
    if "id" in request.path_params:
        return bool(request.path_params["id"] == caller.subscription_id)
    stored = await subscriptions.get((await _relay(request)).database, caller.subscription_id)
    return stored.subscription.spec.follows(request.path_params["name"])


TheRelay = Annotated[Relay, Depends(_relay)]
ADMIN = Depends(Allow())
READER = Depends(Allow("read key"))
OWNER = Depends(Allow("token"))
READER_OR_OWNER = Depends(Allow("read key", "token"))
