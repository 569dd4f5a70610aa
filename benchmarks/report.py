"""The figures as Markdown, and the machine that they came from."""

import operator
import platform
import re
import sqlite3
import statistics
import subprocess
import tempfile
from importlib.metadata import version
from itertools import product
from pathlib import Path
from shutil import which

import psutil

from benchmarks.targets import FIGURES, MEASURES, WORK
from tests.support.servers import find_postgres

_RELATIONS = {"≥": operator.ge, "≤": operator.le, "<": operator.lt}
_DATABASES = {None: "", "sqlite": "SQLite", "postgres": "PostgreSQL"}
_PACKAGES = "refetch-relay", "aiohttp", "httpx", "celery", "pgqueuer", "cachetools"


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _judge(figure, database, figures, value):
    if figure.bound is None:
        return "", ""
    try:
        bound = figure.bound(lambda name: statistics.median(figures.get((name, database)) or figures[name, None]))
    except KeyError:
        return figure.reason, "not judged: the figure to compare with is missing"
    target = f"{figure.relation} {_number(bound)}" + (f" ({figure.reason})" if figure.reason else "")
    return target, "met" if _RELATIONS[figure.relation](value, bound) else "**missed**"


def rows(figures, keys):
    for database, title in _DATABASES.items():
        for name, figure in FIGURES.items():
            if (name, database) in keys:
                values = figures[name, database]
                median = statistics.median(values)
                spread = f"{_number(min(values))} to {_number(max(values))}" if len(values) > 1 else "one run"
                target, verdict = _judge(figure, database, figures, median)
                cells = figure.label, title, f"{_number(median)} {figure.unit}", spread, target, verdict
                yield f"| {' | '.join(cells)} |"


def table(figures):
    head = ["| Work | Database | Median | Range | Target | Result |", "|---|---|--:|--:|---|---|"]
    return "\n".join([*head, *rows(figures, figures)])


def compared_rows(figures, keys):
    for (work, label), (database, title), (measure, unit) in product(
        WORK.items(), _DATABASES.items(), MEASURES.items()
    ):
        if (f"ours_{work}_{measure}", database) in keys:
            sides = [figures[f"{side}_{work}_{measure}", database] for side in ("theirs", "ours")]
            theirs, ours = map(statistics.median, sides)
            cells = [f"{_number(statistics.median(one))} ({_number(min(one))} to {_number(max(one))})" for one in sides]
            yield f"| {' | '.join([label, title, unit, *cells])} | {ours / theirs:.2f} |"


def comparison(figures, commit):
    head = [f"| Work | Database | Measure | {commit} | This checkout | Ratio |", "|---|---|---|--:|--:|--:|"]
    return "\n".join([*head, *compared_rows(figures, figures)])


def _output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    disk = _output("df", "--output=fstype", tempfile.gettempdir()).split()[-1]
    versions = {"Python": platform.python_version(), "SQLite": sqlite3.sqlite_version}
    for name, program in ("PostgreSQL", which("postgres", path=find_postgres())), ("Redis", which("redis-server")):
        if program:
            versions[name] = re.search(r"\d+\.[\d.]+", _output(program, "--version"))[0]
    versions |= {package: version(package) for package in _PACKAGES}
    return (
        f"Hardware: {psutil.cpu_count()} cores of {model[1] if model else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Linux {platform.release().partition('-')[0]}, "
        f"data on {disk}.\nVersions: {', '.join(f'{name} {number}' for name, number in versions.items())}."
    )
