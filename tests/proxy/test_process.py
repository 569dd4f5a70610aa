"""`refetch proxy` as a process: what it logs, and how it stops."""

import asyncio
import json
import signal
import sys

import h11
import pytest

from tests.proxy.site import CHUNKED, ONE, chunk, response, until
from tests.support.process import clean_environment

pytestmark = pytest.mark.slow

CONFIG = """
[sources.shop]
kind = "timestamp"
url = "http://{host}/v1/products"
bearer_token_env = "NOT_SET_FOR_THE_PROXY"

[proxies.front]
sources = ["shop"]
token_env = "PROXY_TOKEN"
"""
TARGET, LOGIN = f"{ONE}/hunter2?key=hunter2", {"Authorization": "hunter2"}


async def test_it_logs_no_target_or_secret_and_lets_requests_end_when_told_to_stop(site, tmp_path):
    (tmp_path / "refetch.toml").write_text(CONFIG.format(host=site.upstream.host))
    env, log, upstream = (
        clean_environment() | site.env | {"REFETCH_LOG_LEVEL": "debug"},
        tmp_path / "log",
        site.upstream,
    )
    with log.open("wb") as output:
        command = sys.executable, "-m", "refetch", "proxy", "front", "--port", "0"
        process = await asyncio.create_subprocess_exec(*command, cwd=tmp_path, env=env, stdout=output, stderr=output)
    try:
        await until(lambda: log.read_text().endswith("\n"))
        started = json.loads(log.read_text().splitlines()[0])
        site.address = started["host"], started["port"]
        assert started["host"] == "127.0.0.1"
        process.send_signal(signal.SIGHUP)
        await until(lambda: "SIGHUP is ignored" in log.read_text())

        for answer in None, b"hunter2\r\n\r\n", response(headers={"X": "hunter2\x01"}), CHUNKED + b"hunter2\r\n":
            upstream.answer = lambda _, answer=answer: answer
            assert (await site.get(TARGET, LOGIN)).status == 502
        upstream.answer = lambda request: request.writer.write(CHUNKED + chunk(b"hunter2"))
        with pytest.raises(h11.RemoteProtocolError):
            await site.get("/hunter2", LOGIN)
        for target in f"http://{upstream.host}{TARGET}", f"{TARGET} hunter2", "/é/hunter2", f"{TARGET}#a":
            assert (await site.get(target, LOGIN)).status == 400
        metrics = (await site.get("/_refetch/metrics")).body.decode()

        upstream.always(b"in time")
        released, before = upstream.hold(), len(upstream.requests)
        ending = await site.begin("GET", TARGET, LOGIN)
        await upstream.has_received(before + 1)
        upstream.hold()
        hanging = await site.begin("GET", f"{TARGET}&hangs", LOGIN)
        await upstream.has_received(before + 2)
        upstream.answer = lambda _: CHUNKED + chunk(b"a")
        endless = await (await site.begin("GET", "/hunter2", LOGIN)).read(until_body=b"a")
        process.send_signal(signal.SIGTERM)
        await until(lambda: "stopping" in log.read_text())
        released.set()
        assert (await ending.read()).body == b"in time"
        assert (await hanging.read()).error == (503, "proxy_internal_response")
        with pytest.raises(h11.RemoteProtocolError):
            await endless.read()
        assert await process.wait() == 0
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    for unwanted in "hunter2", site.env["PROXY_TOKEN"], "Traceback":
        assert unwanted not in log.read_text() + metrics
    assert "The upstream closed the connection early." in log.read_text()
