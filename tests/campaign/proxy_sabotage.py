"""Starts the real proxy with its promise broken, to show that the checker notices: proxy_sabotage.py NAME proxy …"""

import math
import sys

from refetch import cli
from refetch._client.invalidations import Invalidations
from refetch.proxy import dependencies


def keep_overtaken():
    """A reply is stored although a change was announced while it was being fetched."""
    Invalidations.first_of = lambda *_: math.inf


def deaf_proxy():
    """The stream is followed and its `fresh_as_of` is believed, but an invalidation drops no reply."""
    dependencies.announced = lambda *_: []


SABOTAGES = {sabotage.__name__: sabotage for sabotage in (keep_overtaken, deaf_proxy)}

if __name__ == "__main__":
    SABOTAGES[sys.argv.pop(1)]()
    cli.main()
