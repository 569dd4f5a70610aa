"""A slower disk: a library, built for each run, that delays and counts the syncs of the processes which load it."""

import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.sink import check

DELAY_SECONDS = 0.002
_QUICKEST_SYNC = """
import os, tempfile, timeit
with tempfile.TemporaryFile() as file:
    print(min(min(timeit.repeat(lambda: sync(file), number=1)) for sync in (os.fsync, os.fdatasync)))
"""


class SlowSyncs(NamedTuple):
    env: dict[str, str]  # A process that starts with these variables has slow syncs.
    count_file: Path

    def count(self):
        return self.count_file.stat().st_size


@contextmanager
def slow_syncs():
    with tempfile.TemporaryDirectory(prefix="refetch-syncs-") as folder:
        library, count_file = Path(folder, "slow_syncs.so"), Path(folder, "count")
        defined = f"-DDELAY_NANOSECONDS={round(DELAY_SECONDS * 1e9)}", f'-DCOUNT_FILE="{count_file}"'
        source = Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-shared", "-fPIC", *defined, "-o", library, source], check=True)
        count_file.touch()
        # PostgreSQL may run as another user.
        for path, mode in (Path(folder), 0o755), (library, 0o755), (count_file, 0o666):
            path.chmod(mode)
        syncs = SlowSyncs({"LD_PRELOAD": str(library)}, count_file)
        seconds = float(subprocess.check_output([sys.executable, "-c", _QUICKEST_SYNC], env=syncs.env))
        check(seconds >= DELAY_SECONDS, f"a sync that should be slow took only {seconds * 1000:.2f} ms")
        yield syncs
