"""The requests that the steps experiment with, and how their replies are compared."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from refetch.config.list import ListConfig
from refetch.core.links import links
from refetch.core.paths import getter
from refetch.probe import frameworks, guesses
from refetch.probe.sample import Sample
from refetch.upstream.errors import FeedError, ThrottledError
from refetch.upstream.reply import Reply

_UNLIKELY_NUMBER = 7


async def first_page(
    sample: Sample[ListConfig], params: Mapping[str, object] | None = None, limit: int | None = None
) -> Reply:
    """The first page, with these parameters added. It is asked for with no page number, which may be wrong."""
    config = sample.config
    query = [] if config.numbered else config.paginator.first_query(config.first_cursor)
    return await sample.pages.get(
        [*query, *((name, str(value)) for name, value in (params or {}).items())], limit=limit
    )


async def try_params(
    sample: Sample[ListConfig], params: Mapping[str, object], limit: int | None = None
) -> Reply | None:
    """None if the upstream fails on them, as it may on any guess."""
    try:
        reply = await first_page(sample, params, limit)
    except ThrottledError:
        raise
    except FeedError:
        return None
    return None if reply.error else reply


def records_in(sample: Sample[ListConfig], reply: Reply | None) -> list[Any]:
    found = getter(sample.config.items_path)(reply.json) if reply and not reply.error else None
    return found if isinstance(found, list) else []


def identities(sample: Sample[ListConfig], records: Sequence[Any]) -> list[str]:
    """What tells rows apart, and is the same on each read. One resource may have several rows, each with an `id`."""
    paths = [getter(sample.config.fields.id), getter("id")]
    return [repr([get(record) for get in paths]) for record in records]


async def read_again(sample: Sample[ListConfig]) -> None:
    """Makes the first page, under the present settings, the whole sample."""
    reply = await first_page(sample)
    sample.replies, sample.records = [reply], sample.pages.items(reply)


def names_in_reply(reply: Reply) -> list[str]:
    """Names that may be parameters: those in the reply's links, and those of the numbers beside its records."""
    leaves = list(guesses.leaves(reply.json))
    urls = [*links(reply.response.headers).values(), *(leaf for _, leaf in leaves if guesses.is_link(leaf))]
    in_links = [name for url in urls for name, _ in parse_qsl(urlsplit("?" + url.partition("?")[2]).query)]
    numbers = [guesses.last_key(path) for path, leaf in leaves if type(leaf) is int]
    return list(dict.fromkeys([*in_links, *numbers]))[:12]


def candidate_names(sample: Sample[ListConfig], known: Sequence[str], pattern: str) -> list[str]:
    """The frameworks' names, after those of the reply's own names that are among them or match the pattern."""
    own = [name for name in names_in_reply(sample.replies[0]) if name in known or guesses.is_named(name, pattern)]
    taken = {name for name in sample.config.param_names if not frameworks.is_only_for_paging(name)}
    taken |= {*sample.config.params_env, *dict(parse_qsl(urlsplit(sample.config.url).query))}
    return [name for name in dict.fromkeys([*own, *known]) if name not in taken]


async def is_understood(sample: Sample[ListConfig], name: str) -> bool:
    """For a numeric parameter, where there are too few records to show its effect.

    The upstream must repeat the number in its reply, or else take a number and refuse a word.
    """
    reply, before = await try_params(sample, {name: _UNLIKELY_NUMBER}), dict(guesses.leaves(sample.replies[0].json))
    after = guesses.leaves(reply.json if reply else None)
    if any(leaf == _UNLIKELY_NUMBER and type(before.get(path)) is int for path, leaf in after):
        return True
    takes_a_number = reply is not None or await try_params(sample, {name: 1}) is not None  # there may be no page 7
    return takes_a_number and await try_params(sample, {name: "x"}) is None
