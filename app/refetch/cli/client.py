"""The relay's REST API, with each failure turned into a message that names the fix."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from refetch.cli.output import Json
from refetch.core.errors import SetupError
from refetch.core.security.redaction import mask_url

if TYPE_CHECKING:
    import httpx


class UnreachableError(SetupError):
    """The relay did not answer, or can't for now."""


def segment(name: str) -> str:
    """Escapes a name as one segment of a URL's path. Dots are escaped too, or `..` would leave that segment."""
    if not name:
        raise SetupError("an id or name is empty")
    return quote(name, safe="", errors="replace").replace(".", "%2E")


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _given(values: Json) -> Json:
    return {name: value for name, value in values.items() if value is not None}


class Api:
    """A client for the relay at REFETCH_URL."""

    def __init__(self) -> None:
        import httpx

        from refetch.config.forward_proxy import proxy_for
        from refetch.config.settings import load_settings

        settings = load_settings()
        self.url, is_local = mask_url(settings.url), _is_loopback(urlsplit(settings.url).hostname or "")
        self._variable = "REFETCH_API_KEY" if settings.api_keys else "REFETCH_READ_KEY"
        if not (keys := settings.api_keys or settings.read_keys):
            raise SetupError(
                "REFETCH_API_KEY is not set. Run this in the folder that holds the relay's .env, "
                "or set the variable (or REFETCH_READ_KEY) to the relay's key"
            )
        headers = {"Authorization": f"Bearer {keys[0]}"}
        proxy = None if is_local else proxy_for(settings.url)  # a proxy would reach its own loopback, not ours
        self._route = f" through the proxy at {mask_url(proxy)}" if proxy else ""
        transport = httpx.HTTPTransport(proxy=proxy)
        self._http = httpx.Client(base_url=settings.url, headers=headers, timeout=30, transport=transport)

    def call(self, method: str, path: str, body: Json | None = None, **query: Any) -> Any:
        """The reply's JSON, or None if it has no body."""
        with self._reaching():
            response = self._http.request(method, f"/v1{path}", json=body, params=_given(query))
        if response.status_code in (202, 204) and not response.content:
            return None
        if response.is_success and response.headers.get("content-type", "").startswith("application/json"):
            return response.json()
        raise self._refusal(response)

    def events(self, path: str, last: str | None, **query: Any) -> Iterator[tuple[str | None, Json]]:
        """A stream's messages, each with the position after it, until the relay ends the connection."""
        headers = _given({"Last-Event-ID": last})
        with (
            self._reaching(),
            self._http.stream("GET", f"/v1{path}", params=_given(query), headers=headers) as response,
        ):
            if not response.headers.get("content-type", "").startswith("text/event-stream"):
                response.read()
                raise self._refusal(response)
            rest = b""
            for piece in response.iter_bytes():  # `iter_lines` also splits at characters that an id may hold
                *lines, rest = (rest + piece).split(b"\n")
                for line in lines:
                    if line.startswith(b"id: "):
                        last = line.removeprefix(b"id: ").decode()
                    elif line.startswith(b"data: "):
                        yield last, json.loads(line.removeprefix(b"data: "))

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        import httpx

        try:
            yield
        except UnicodeEncodeError:
            raise SetupError("an argument is not valid UTF-8") from None
        except httpx.RequestError as error:
            raise UnreachableError(
                f"no answer from the relay at {self.url}{self._route} ({str(error) or type(error).__name__}). "
                "Start it with `refetch serve`, or set REFETCH_URL to where it runs"
            ) from None

    def _refusal(self, response: "httpx.Response") -> SetupError:
        status, kind = response.status_code, response.headers.get("content-type", "")
        failure = UnreachableError if status in (502, 503, 504) else SetupError
        detail = response.json().get("detail") if kind.startswith("application/problem+json") else None
        if detail in (None, "Not Found"):
            return failure(
                f"{self.url} answered {status}{self._route}, and not as a relay does. Check REFETCH_URL and its path"
            )
        if status == 401:
            detail = f"the relay at {self.url} does not know the key in {self._variable}. Use the key that it runs with"
        elif status == 403:
            detail = f"the key in {self._variable} may not do this. Set REFETCH_API_KEY to the relay's API key"
        return failure(detail)

    def pages(self, path: str, **query: Any) -> Iterator[Json]:
        page = self.call("GET", path, **query)
        yield page
        while page["next_cursor"] is not None:
            page = self.call("GET", path, cursor=page["next_cursor"], **query)
            yield page

    def each(self, path: str) -> Iterator[Json]:
        return (item for page in self.pages(path, limit=100) for item in page["data"])
