"""A real Redis on loopback."""

import tempfile
from contextlib import ExitStack
from functools import partial

import redis

from tests.support.servers import free_port, listens, require, running


class RedisServer:
    """`options` are redis-server's. With `tls`, a file with a key and its certificate, it speaks only TLS."""

    def __init__(self, *options, tls=None):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        listen = ["--port", self.port]
        if tls:
            listen = ["--port", 0, "--tls-port", self.port, "--tls-auth-clients", "no"]
            listen += ["--tls-cert-file", tls, "--tls-key-file", tls]
        self._command = [require("redis"), "--bind", "127.0.0.1", "--save", "", *map(str, [*listen, *options])]
        self._stack, self._running = ExitStack(), ExitStack()

    def __enter__(self):
        self._folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="refetch-redis-"))
        self.start()
        return self

    def __exit__(self, *_):
        self._stack.push(self._running)
        self._stack.close()

    def client(self, **options):
        return self._stack.enter_context(redis.Redis(**{"host": "127.0.0.1", "port": self.port, **options}))

    def start(self):
        """With the keys of the last SAVE."""
        self._running.enter_context(running(self._command, self._folder, partial(listens, self.port)))

    def stop(self):
        self._running.close()
