"""The limit on open files, and how it is divided. Each connection takes one file descriptor."""

import sys
from contextlib import suppress
from typing import NamedTuple

from refetch.core.errors import SetupError

_RESERVE = 96  # for the database, DNS, the log and files that are open for a moment
_LEAST = 256
_UNLIMITED = 65536  # stands in where the system states no limit


class DescriptorBudget(NamedTuple):
    """The most descriptors that each use may hold at once. No use can borrow from another, or from the reserve."""

    limit: int
    callbacks: int
    upstreams: int
    incoming: int
    imports: int  # the temporary files of baseline imports

    @classmethod
    def of(cls, limit: int) -> "DescriptorBudget":
        part = _beyond_reserve(limit, "relay") // 32
        return cls(limit, callbacks=14 * part, upstreams=7 * part, incoming=10 * part, imports=part)


class ProxyBudget(NamedTuple):
    """The same for a caching proxy, in which a request that waits for the upstream has a connection to it too."""

    limit: int
    incoming: int
    waiting: int  # Each of these may have two more sockets, while two of the upstream's addresses are tried.

    @classmethod
    def of(cls, limit: int) -> "ProxyBudget":
        part = _beyond_reserve(limit, "proxy") // 10
        return cls(limit, incoming=4 * part, waiting=3 * part)


def _beyond_reserve(limit: int, process: str) -> int:
    if limit < _LEAST:
        raise SetupError(f"the limit on open files is {limit}, and the {process} needs {_LEAST}. Raise `ulimit -n`")
    return limit - _RESERVE


def raise_open_file_limit() -> int:
    """Raises the soft limit, which is often 1,024, to the hard one. Returns the limit that then holds."""
    if sys.platform == "win32":
        return _UNLIMITED
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return _UNLIMITED
    with suppress(ValueError, OSError):  # macOS may refuse less than its hard limit
        wanted = max(soft, _UNLIMITED) if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
