"""Running commands from the docs in a shell, as a reader would."""

import asyncio
import os
import signal
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from tests.support.process import clean_environment


@asynccontextmanager
async def running_script(script, folder, variables, seconds, programs=()):
    """Yields the script's standard output, while the servers that it started are still running.

    That output is also in the file `output`, which the script may read. The servers' logs go to `errors`, so that
    none lands between two lines that a test expects together. The folders of `programs` are put on the PATH.
    """
    env = clean_environment() | variables
    env["PATH"] = os.pathsep.join([*(str(Path(path).parent) for path in (sys.executable, *programs)), env["PATH"]])
    output, errors = folder / "output", folder / "errors"
    with output.open("a") as stdout, errors.open("a") as stderr:
        shell = await asyncio.create_subprocess_exec(
            "bash", "-ec", script, cwd=folder, env=env, stdout=stdout, stderr=stderr, start_new_session=True
        )
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(shell.wait(), seconds)
        ending = f"did not end in {seconds} s" if shell.returncode is None else f"exited with {shell.returncode}"
        assert shell.returncode == 0, f"The script {ending}.\n{output.read_text()}\n{errors.read_text()}"
        yield output.read_text()
    finally:
        with suppress(ProcessLookupError):  # It left nothing running.
            os.killpg(shell.pid, signal.SIGKILL)
