import subprocess
import sys


def test_a_relay_loads_no_library_for_oauth_or_redis_until_it_needs_one():
    script = "import sys, refetch.cli, refetch.main; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "refetch.relay" in loaded
    assert not loaded & {"redis", "authlib", "joserfc"}
