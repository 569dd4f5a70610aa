"""A real PgBouncer on loopback."""

import os
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from tests.support import servers

INI = """\
[databases]
* = host={server.hostname} port={server.port}

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = users.txt
pool_mode = {mode}
default_pool_size = {size}
; Nothing cleans up after a client, so whatever one leaves behind can be seen.
server_reset_query =
"""


@contextmanager
def pgbouncer(url, mode, size):
    """Yields the URL of the same database, through a pool of `size` connections."""
    server, port = urlsplit(url), servers.free_port()
    as_user = ["--user", "nobody"] if os.geteuid() == 0 else []  # it refuses to run as root

    with tempfile.TemporaryDirectory(prefix="refetch-pgbouncer-") as folder:
        Path(folder).chmod(0o755)
        Path(folder, "pool.ini").write_text(INI.format(server=server, port=port, mode=mode, size=size))
        Path(folder, "users.txt").write_text(f'"{server.username}" "{server.password or ""}"\n')
        with servers.running(
            [servers.require("pgbouncer"), *as_user, "pool.ini"], folder, partial(servers.listens, port)
        ):
            yield f"postgresql://{server.username}@127.0.0.1:{port}{server.path}"
