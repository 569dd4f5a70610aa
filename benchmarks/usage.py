"""The CPU time that processes use."""

import asyncio
import ctypes
import time
from contextlib import suppress

import asyncpg
import psutil


def cpu_seconds(*pids):
    """Of these processes and all that they started, ended or not."""
    total = 0.0
    for parent in map(psutil.Process, pids):
        for process in parent, *parent.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                used = process.cpu_times()
                total += used.user + used.system + used.children_user + used.children_system
    return total


async def server_pids(postgres):
    """The cluster's first process, or nothing where there is no cluster."""
    if postgres is None:
        return []
    connection = await asyncpg.connect(postgres.url)
    try:
        return [psutil.Process(connection.get_server_pid()).ppid()]
    finally:
        await connection.close()


async def settle(*pids, seconds=1.0, limit=300):
    """Waits until these processes use under a tenth of a core."""
    for _ in range(round(limit / seconds)):
        before = cpu_seconds(*pids)
        await asyncio.sleep(seconds)
        starved = any(psutil.Process(pid).status() == psutil.STATUS_RUNNING for pid in pids)
        if cpu_seconds(*pids) - before < seconds / 10 and not starved:
            return
    raise TimeoutError(f"still busy after {limit} s")


async def backend_pids(url):
    """The server processes that others have open on a PostgreSQL database."""
    if url.startswith("sqlite"):
        return []
    connection = await asyncpg.connect(url)
    try:
        mine = "datname = current_database() AND pid <> pg_backend_pid() AND backend_type = 'client backend'"
        return [row["pid"] for row in await connection.fetch(f"SELECT pid FROM pg_stat_activity WHERE {mine}")]
    finally:
        await connection.close()


def exact_cpu_seconds(pid):
    """Of one process, to the nanosecond. `cpu_seconds` moves in steps of 10 ms."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise ProcessLookupError(pid)
    return time.clock_gettime(clock.value)
