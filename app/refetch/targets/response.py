"""Reading one HTTP response from bytes, within limits. llhttp does the parsing."""

import httptools

MAX_HEADER_BYTES = 64 * 1024
MAX_HEADERS = 256
_BODY_HEADERS = (b"content-length", b"transfer-encoding")
_TOO_LARGE = f"the answer's headers are past the limit of {MAX_HEADERS}, of 64 KiB each"


class _StopError(Exception):
    """Raised in a callback, to stop the parser."""


class Response:
    """The `on_` methods are the parser's callbacks."""

    def __init__(self) -> None:
        self.status = 0  # until all the headers have come
        self.body = bytearray()
        self.complete = False
        self.keep_alive = False  # it is complete, nothing followed it, and the server will take another request
        self.begun = False
        self.problem: str | None = None  # why no more of it will come
        self._headers: list[tuple[bytes, bytes]] = []
        self._held_bytes = 0  # fed since the parser last gave anything back, which it may be keeping
        self._parser = httptools.HttpResponseParser(self)
        # As browsers do. Strictness guards against smuggling, which takes a connection that others' requests pass.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )

    def header(self, name: str) -> str:
        """The first of that name, or an empty string."""
        wanted = name.lower().encode()
        return next((value for key, value in self._headers if key.lower() == wanted), b"").decode("latin-1").strip()

    def feed(self, data: bytes) -> None:
        self._held_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._fail("the answer is not valid HTTP")
        if self._held_bytes > 2 * MAX_HEADER_BYTES and not self.complete:
            self._fail(_TOO_LARGE)

    def feed_end(self, error: Exception | None) -> None:
        """The connection has ended, which is how a body with no stated length does."""
        if self.status and not (error or self.problem):
            self.complete |= not (self.header("Content-Length") or self.header("Transfer-Encoding"))
        self._fail(f"the request failed: {error or 'the server closed the connection'}")

    def _fail(self, problem: str) -> None:
        self.problem, self.keep_alive = self.problem or problem, False

    def close(self) -> None:
        del self._parser  # it refers back, and a cycle would keep the body until the next collection

    def on_message_begin(self) -> None:
        if self.complete:
            raise _StopError
        self.begun = True
        self._headers.clear()  # those of a 1xx

    def on_header(self, name: bytes, value: bytes) -> None:
        self._held_bytes = 0
        self._headers.append((name, value))
        if len(self._headers) > MAX_HEADERS or len(name) + len(value) > MAX_HEADER_BYTES:
            self._fail(_TOO_LARGE)
            raise _StopError

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status < 100:
            raise _StopError
        if status >= 200 or status == 101:  # the other 1xx come before the real answer
            self.status = status

    def on_body(self, data: bytes) -> None:
        if not self.status:  # a 1xx has no body, and nobody is reading yet who would stop at a limit
            raise _StopError
        self._held_bytes = 0
        self.body += data

    def on_message_complete(self) -> None:
        if self.status:
            self.complete, self.keep_alive = True, self.status != 101 and self._parser.should_keep_alive()
        if self.status in (204, 304):  # these have no body, so one that is sent anyway would start the next answer
            for name, value in self._headers:
                if name.lower() in _BODY_HEADERS and value != b"0":
                    self.keep_alive = False
