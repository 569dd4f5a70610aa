"""TLS contexts for verifying upstreams. Each takes about a megabyte, so sources share them."""

import os
import ssl
from functools import lru_cache
from pathlib import Path

import certifi
import httpx


def tls_context(ca_file: str | None) -> ssl.SSLContext:
    """Returns the same context until the file's contents change. Without a file, it trusts what httpx does."""
    if ca_file:
        return _load(ca_file, Path(ca_file).read_bytes())
    return _load(None, _trust_variables())


def proxy_tls_context() -> ssl.SSLContext:
    """For an https:// forward proxy. It trusts what the system does, and what httpx does."""
    return _load_for_proxies(_trust_variables())


@lru_cache(maxsize=4096)
def _load(ca_file: str | None, _contents: object) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca_file) if ca_file else httpx.create_ssl_context()
    context.set_alpn_protocols(["http/1.1"])
    return context


@lru_cache(maxsize=1)
def _load_for_proxies(_trusted_from: object) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    return context


def _trust_variables() -> tuple[str | None, str | None]:
    return os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
