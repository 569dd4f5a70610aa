"""Real servers on loopback, each in a temporary folder that goes when its `with` block ends."""

import os
import platform
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

TOOLS = Path(__file__).resolve().parents[2] / ".tools"
DEBIAN = TOOLS / "debian/usr/share"
START_SECONDS = 60


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def _find(program, *folders):
    found = shutil.which(program, path=os.pathsep.join([*map(str, folders), *os.get_exec_path()]))
    return Path(found) if found else None


def find_postgres():
    """The folder of PostgreSQL's programs, which Debian keeps off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name))
    server = _find("postgres", *debian)
    return server and server.resolve().parent


def find_kinto():
    return _find("kinto", TOOLS / "kinto/bin")


def find_pouchdb():
    return _find("pouchdb-server", TOOLS / "pouchdb/node_modules/.bin")


def find_typescript():
    """The compiler of the TypeScript client, which scripts/test installs if Node.js is new enough."""
    return _find("node") and shutil.which("tsc", path=TOOLS.parent / "client-js/node_modules/.bin")


def find_varnish():
    return _find("varnishd", "/usr/sbin")


def find_chromium():
    return _find("chromium") or _find("chromium-browser") or _find("google-chrome")


def find_mariadb():
    return _find("mariadbd", "/usr/sbin")


def find_faketime():
    return next(Path("/usr/lib").glob("*/faketime/libfaketime.so.1"), None)


def _unpacked(name):
    return DEBIAN / name if (DEBIAN / name).is_dir() else None


PROGRAMS = {
    "postgres": (find_postgres, "apt-get install postgresql, or set REFETCH_TEST_POSTGRES_URL"),
    "pgbouncer": (partial(_find, "pgbouncer", "/usr/sbin"), "apt-get install pgbouncer"),
    "kinto": (find_kinto, "scripts/install-servers"),
    "django": (partial(shutil.which, "django-admin", path=TOOLS / "django/bin"), "scripts/install-servers"),
    "pouchdb": (find_pouchdb, "scripts/install-servers"),
    "next": (partial(_find, "next", TOOLS / "next/node_modules/.bin"), "scripts/install-servers"),
    "node": (find_typescript, "install Node.js 20 or later and npm, and run scripts/test again"),
    "strapi": (partial(shutil.which, "strapi", path=TOOLS / "strapi/node_modules/.bin"), "scripts/install-servers"),
    "wagtail": (partial(shutil.which, "wagtail", path=TOOLS / "wagtail/bin"), "scripts/install-servers"),
    "etcd": (partial(_find, "etcd"), "apt-get install etcd-server"),
    "tinyproxy": (partial(_find, "tinyproxy"), "apt-get install tinyproxy-bin"),
    "redis": (partial(_find, "redis-server"), "apt-get install redis-server"),
    "varnish": (find_varnish, "apt-get install varnish varnish-modules"),
    "nginx": (partial(_find, "nginx", "/usr/sbin"), "apt-get install nginx libnginx-mod-http-cache-purge"),
    "chromium": (find_chromium, "apt-get install chromium"),
    **{name: (partial(_find, name), f"apt-get install {name}") for name in ("curl", "jq", "openssl")},
    "php": (partial(_find, "php"), "apt-get install php-cli php-intl php-mbstring php-mysql php-sqlite3 php-xml"),
    "mariadb": (find_mariadb, "apt-get install mariadb-server-core"),
    "faketime": (find_faketime, "apt-get install libfaketime"),
    "wordpress": (partial(_unpacked, "wordpress"), "scripts/install-servers, on Debian"),
    "mediawiki": (partial(_unpacked, "mediawiki"), "scripts/install-servers, on Debian"),
}


def require(name):
    """The path of one of PROGRAMS. Without it the test is skipped, or fails where skips are forbidden."""
    find, remedy = PROGRAMS[name]
    if path := find():
        return path
    message = f"{name} is not installed. To get it: {remedy}"
    if os.environ.get("REFETCH_TEST_REQUIRE_SERVERS") == "1":
        pytest.fail(message, pytrace=False)
    pytest.skip(message)


class Postgres:
    """A throw-away cluster. Commits stay durable, so that crashes and timings mean what they would in use."""

    def __init__(self, env=None):
        self._env = env or {}

    def __enter__(self):
        self._programs = require("postgres")
        self.port = free_port()
        self.url = self._url("postgres")
        # The server refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        self._folder = Path(tempfile.mkdtemp(prefix="refetch-postgres-"))
        try:
            if self._user:
                shutil.chown(self._folder, self._user)
            self._run("initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")
            with (self._folder / "data/postgresql.conf").open("a") as settings:
                settings.write(
                    f"listen_addresses = '127.0.0.1'\nport = {self.port}\n"
                    "unix_socket_directories = ''\nmax_connections = 400\n"
                )
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        self._run("pg_ctl", "start", "-D", "data", "-l", "log", "--wait")

    def stop(self):
        """Ends the server as a crash would. The data stays, for `start`."""
        if (self._folder / "data/postmaster.pid").exists():
            self._run("pg_ctl", "stop", "-D", "data", "--mode=immediate", "--wait")

    def restart(self):
        self.stop()
        self.start()

    def create_database(self, template=None):
        """The URL of a new database: empty, or a copy of `template` (a name or a URL)."""
        name = f"refetch_{uuid.uuid4().hex}"
        source = (template or "template0").rpartition("/")[2]
        self._run("createdb", f"--maintenance-db={self.url}", f"--template={source}", name)
        return self._url(name)

    def _url(self, database):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def _run(self, program, *arguments):
        result = subprocess.run(
            [self._programs / program, *arguments],
            cwd=self._folder,
            user=self._user,
            # The caller's PGPORT and the like are meant for another server.
            env={"PATH": os.defpath, "LC_ALL": "C", **self._env},
            capture_output=True,
            text=True,
        )
        if result.returncode:
            log = self._folder / "log"
            tail = log.read_text(errors="replace")[-2000:] if log.exists() else ""
            raise RuntimeError(f"{program} failed:\n{result.stderr}{tail}")


KINTO_INI = """\
[server:main]
use = egg:waitress#main
host = 127.0.0.1
port = %(http_port)s

[app:main]
use = egg:kinto
kinto.storage_backend = kinto.core.storage.memory
kinto.cache_backend = kinto.core.cache.memory
kinto.permission_backend = kinto.core.permission.memory
kinto.userid_hmac_secret = only-for-tests
kinto.bucket_create_principals = system.Authenticated
multiauth.policies = basicauth
"""


@contextmanager
def kinto():
    """Yields the base URL, without `/v1`. Any basic credentials are a user, who owns what they create."""
    port = free_port()
    command = [require("kinto"), "start", "--ini", "kinto.ini", "--port", str(port)]
    with _serve(command, port, {"kinto.ini": KINTO_INI}) as url:
        yield url


@contextmanager
def pouchdb():
    """Yields the base URL of an empty server that asks for no credentials."""
    port = free_port()
    command = [require("pouchdb"), "--in-memory", "--host", "127.0.0.1", "--port", str(port), "-n"]
    with _serve(command, port, {}) as url:
        yield url


@contextmanager
def etcd(port=None):
    """Yields the base URL of an empty cluster of one."""
    url, peer = f"http://127.0.0.1:{port or free_port()}", f"http://127.0.0.1:{free_port()}"
    command = [require("etcd"), "--listen-client-urls", url, "--advertise-client-urls", url, "--listen-peer-urls", peer]
    command += ["--initial-advertise-peer-urls", peer, "--initial-cluster", f"default={peer}"]
    env = {"ETCD_UNSUPPORTED_ARCH": "arm64"} if platform.machine() == "aarch64" else {}
    with (
        tempfile.TemporaryDirectory(prefix="refetch-etcd-") as folder,
        running(command, folder, partial(answers, int(url.rpartition(":")[2])), env),
    ):
        yield url


@contextmanager
def varnish(vcl):
    """Yields the base URL of a cache that runs the given VCL text."""
    port = free_port()
    command = [require("varnish"), "-F", "-a", f"127.0.0.1:{port}", "-s", "malloc,32m"]
    with tempfile.TemporaryDirectory(prefix="refetch-varnish-") as folder:
        # Started by root, varnishd reads and compiles as a user of its own.
        Path(folder).chmod(0o755)
        Path(folder, "default.vcl").write_text(vcl)
        with _serve([*command, "-f", f"{folder}/default.vcl", "-n", f"{folder}/work"], port, {}) as url:
            yield url


NGINX_CONF = """\
load_module /usr/lib/nginx/modules/ngx_http_cache_purge_module.so;
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path temporary;
    proxy_temp_path temporary;
    fastcgi_temp_path temporary;
    scgi_temp_path temporary;
    uwsgi_temp_path temporary;
    proxy_cache_path cache keys_zone=pages:1m;
    server { listen 127.0.0.1:%d; %s }
}
"""


@contextmanager
def nginx(locations):
    """Yields the base URL of a server with the purge module, the given locations and a cache named `pages`."""
    port = free_port()
    command = [require("nginx"), "-p", ".", "-c", "nginx.conf", "-e", "stderr"]
    with _serve(command, port, {"nginx.conf": NGINX_CONF % (port, locations)}) as url:
        yield url


@contextmanager
def _serve(command, port, files):
    with tempfile.TemporaryDirectory(prefix="refetch-server-") as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        with running(command, folder, partial(answers, port)):
            yield f"http://127.0.0.1:{port}"


@contextmanager
def running(command, folder, is_ready, env=None):
    """Runs a server in `folder`, which gets its output, and yields its process once `is_ready()`."""
    log = Path(folder, f"{Path(command[0]).name}.log")
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.STDOUT
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while not is_ready():
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text(errors='replace')}")
            time.sleep(0.05)
        yield process
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def answers(port):
    # Varnish refuses a request without a Host itself, so the probe never reaches a test's back end.
    try:
        with socket.create_connection(("127.0.0.1", port), timeout=1) as connection:
            connection.sendall(b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n")
            return connection.recv(5) == b"HTTP/"
    except OSError:
        return False
