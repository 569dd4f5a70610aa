"""Running `refetch` as a user does: a process of its own, in a folder, with no settings inherited."""

import asyncio
import json
import signal
import sys
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager
from typing import NamedTuple

from tests.support.process import clean_environment

HOSTILE = "[red]x[/]:smile:\x1b[2J\x1b]0;title\x07\x9b"
HOSTILE_SHOWN = r"[red]x[/]:smile:\x1b[2J\x1b]0;title\x07\x9b"


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Running:
    def __init__(self, process):
        self.process, self._seen = process, {"stdout": "", "stderr": ""}

    async def until(self, text, stream="stdout"):
        """Reads until `text` has been printed, and returns all that has."""
        async with asyncio.timeout(60):
            while text not in self._seen[stream]:
                line = await getattr(self.process, stream).readline()
                assert line, f"ended without {text!r}: {await self.end()}"
                self._seen[stream] += line.decode()
        return self._seen[stream]

    async def end(self):
        out, err = await self.process.communicate()
        out, err = self._seen["stdout"] + (out or b"").decode(), self._seen["stderr"] + err.decode()
        assert "Traceback" not in err, err
        assert (out + err).replace("\n", "").isprintable(), "a control character got through"
        return Result(self.process.returncode, out, err)

    async def interrupt(self, number=signal.SIGINT):
        self.process.send_signal(number)
        return await self.end()


class Terminal:
    def __init__(self, folder, **env):
        self.folder, self.env = folder, env

    @asynccontextmanager
    async def start(self, *arguments, stdin=None, stdout=PIPE, **env):
        inherited = {name: value for name, value in clean_environment().items() if name != "FORCE_COLOR"}
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "refetch", *map(str, arguments)),
            cwd=self.folder,
            env=inherited | self.env | env,
            stdin=stdin,
            stdout=stdout,
            stderr=PIPE,
        )
        try:
            yield Running(process)
        finally:
            if process.returncode is None:
                process.kill()
                await process.communicate()

    async def run(self, *arguments, status=0, **env):
        async with self.start(*arguments, **env) as running:
            result = await running.end()
        assert result.status == status, result
        return result

    async def refusal(self, *arguments, **env):
        result = await self.run(*arguments, status=1, **env)
        assert result.err.startswith("refetch: ") and not result.out
        return result.err

    def configure(self, text):
        (self.folder / "refetch.toml").write_text(text)
