"""Where a URL leads, and the bytes of a request to it."""

import base64
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from yarl import URL


class Origin(NamedTuple):
    host: str
    port: int
    tls: bool


class Route(NamedTuple):
    origin: Origin
    authority: str  # as in the Host header
    path: str  # with the query
    login: str | None  # from the URL's userinfo, as a header's value

    def request(self, method: str, headers: Mapping[str, str], data: bytes, proxy: "Route | None") -> bytes:
        """Nothing is escaped here. URLs and headers were checked when they were registered, and tags are encoded."""
        target, fields = self.path, [("Host", self.authority), ("User-Agent", "Refetch"), ("Accept", "*/*")]
        if self.login:
            fields.append(("Authorization", self.login))
        fields += headers.items()
        if proxy and not self.origin.tls:  # TLS goes by a tunnel, in which the proxy's login has no place
            target = f"http://{self.authority}{self.path}"
            fields += proxy._proxy_fields()
        fields.append(("Content-Length", str(len(data))))
        return _head(method, target, fields) + data

    def tunnel_request(self, proxy: "Route") -> bytes:
        host, port, _ = self.origin
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        return _head("CONNECT", target, [("Host", target), ("User-Agent", "Refetch"), *proxy._proxy_fields()])

    def _proxy_fields(self) -> list[tuple[str, str]]:
        return [("Proxy-Authorization", self.login)] if self.login else []


def _head(method: str, target: str, fields: list[tuple[str, str]]) -> bytes:
    """Of two fields with one name, the later is sent."""
    lines = {name.lower(): f"{name}: {value}\r\n" for name, value in fields}
    return f"{method} {target} HTTP/1.1\r\n{''.join(lines.values())}\r\n".encode()


@lru_cache(maxsize=4096)
def route_to(url: str) -> Route:
    """Raises ValueError. ASCII goes out exactly as registered, since re-encoding would break a signed query string."""
    parts, login = URL(url, encoded=url.isascii()), None
    if not (parts.raw_host and parts.port and parts.host_port_subcomponent):
        raise ValueError("the URL has no host")
    if parts.raw_user is not None or parts.raw_password is not None:
        login = "Basic " + base64.b64encode(f"{parts.user or ''}:{parts.password or ''}".encode()).decode()
    path = f"{parts.raw_path}?{parts.raw_query_string}" if parts.raw_query_string else parts.raw_path
    return Route(Origin(parts.raw_host, parts.port, parts.scheme == "https"), parts.host_port_subcomponent, path, login)
