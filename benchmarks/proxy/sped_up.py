"""`python -m benchmarks.proxy.sped_up SPEED ...` is `refetch ...`, with the two delays that have no setting divided."""

import runpy
import sys

from refetch.core.subscription import spec
from refetch.proxy import cache

if __name__ == "__main__":
    speed = float(sys.argv.pop(1))
    spec._REPEAT_SECONDS /= speed
    cache.TRUST_SECONDS /= speed
    runpy.run_module("refetch", run_name="__main__")
