"""Why the proxy answers a request itself, with an error."""


class ProxyError(Exception):
    """`kind` is an error type from RFC 9209. `detail` never holds a request's target or headers."""

    def __init__(self, status: int, kind: str, detail: str) -> None:
        super().__init__(detail)
        self.status, self.kind, self.detail = status, kind, detail


def bad_request(detail: str, status: int = 400) -> ProxyError:
    return ProxyError(status, "http_request_error", detail)
