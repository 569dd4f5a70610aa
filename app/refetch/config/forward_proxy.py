"""Chooses the proxy for a URL from the variables HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY.

NO_PROXY is matched here because it may list networks, such as 10.0.0.0/8 or fd00::/8. urllib and httpx match no
networks, and requests matches only IPv4 ones.
"""

import os
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies

from refetch.core.errors import SetupError
from refetch.core.fields import check_http_url


def proxy_for(url: str) -> str | None:
    """Returns None if the URL is reached directly. A faulty variable is an error only if it applies to this URL."""
    target, found = urlsplit(url), getproxies()
    kind = target.scheme if target.scheme in found else "all"
    if kind not in found or _is_exempt(target, found.get("no", "")):
        return None
    try:
        return check_http_url(found[kind] if "://" in found[kind] else f"http://{found[kind]}")
    except ValueError as error:
        raise SetupError(
            f"{_variable(kind)}: {error}. Name an HTTP proxy there, or add {target.hostname} to {_variable('no')}"
        ) from None


def _variable(kind: str) -> str:
    """Returns the variable's name for an error message. If both spellings are set, the lower-case one applies."""
    name = f"{kind}_proxy"
    return name if os.environ.get(name) else name.upper()


def _is_exempt(target: SplitResult, no_proxy: str) -> bool:
    for entry in no_proxy.lower().replace(",", " ").split():
        try:
            if entry == "*" or _covers(entry, target):
                return True
        except ValueError:
            raise SetupError(
                f"{_variable('no')}: {entry!r} is not a name, an address or a network such as 10.0.0.0/8"
            ) from None
    return False


def _covers(entry: str, target: SplitResult) -> bool:
    host = (target.hostname or "").rstrip(".")
    if "://" not in entry and ("/" in entry or (entry.count(":") > 1 and "[" not in entry)):
        return _is_in(entry.replace("[", "").replace("]", ""), host)
    parts = urlsplit(entry if "://" in entry else f"//{entry}")
    port = target.port or (443 if target.scheme == "https" else 80)
    if parts.scheme not in ("", "all", target.scheme) or parts.port not in (None, port):
        return False
    name = (parts.hostname or "").lstrip("*").rstrip(".")
    if _is_address(name):
        return _is_in(name, host)
    return host == name or (not _is_address(host) and host.endswith(f".{name.removeprefix('.')}"))


def _is_in(network: str, host: str) -> bool:
    parsed = ip_network(network, strict=False)
    return _is_address(host) and ip_address(host) in parsed


def _is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True
