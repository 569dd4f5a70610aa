"""Installs the relay as its users get it: from a wheel, outside the checkout."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.support.docs import ROOT


def install_wheel(folder):
    """Makes a virtual environment in `folder`, by the Dockerfile's own build commands."""
    build = (ROOT / "Dockerfile").read_text().replace("\\\n", " ").split("\nFROM")[0]
    with tempfile.TemporaryDirectory(prefix="refetch-source-") as source:
        for line in re.findall(r"^COPY (.*) \S+$", build, re.MULTILINE):
            for name in line.split():
                copy = partial(shutil.copytree, symlinks=True) if (ROOT / name).is_dir() else shutil.copy
                copy(ROOT / name, Path(source, name))
        (command,) = re.findall(r"^RUN python (.*)$", build, re.MULTILINE)
        command = f"{shlex.quote(sys.executable)} {command.replace('/opt/refetch', shlex.quote(str(folder)))}"
        subprocess.run(command, shell=True, cwd=source, check=True, env=os.environ | {"PIP_QUIET": "2"})
