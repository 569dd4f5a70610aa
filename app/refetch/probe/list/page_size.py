"""Finding the parameter that sets the size of a page, and the largest size that the upstream gives."""

from refetch.config.list import ListConfig
from refetch.probe import frameworks, guesses
from refetch.probe.list.asking import candidate_names, identities, is_understood, records_in, try_params
from refetch.probe.sample import Sample, holds
from refetch.upstream.reply import Reply

LIMIT_NAME = r"limit|size|per|max|take|top|rows|^count$"
_SIZES = (1000, 500, 250, 200, 100, 50, 25, 20, 10, 5)  # a larger page could exceed a request's time limit
_ROOM_TO_GROW = 200


def small_size(sample: Sample[ListConfig]) -> int:
    """A size that splits the sample into two pages or more."""
    return max(1, min(len(sample.records) // 2, 10))


async def find_limit(sample: Sample[ListConfig], tune: bool) -> None:
    name = sample.config.limit_param
    if name and (len(sample.records) < 2 or await _sets_the_size(sample, name)):
        sample.passed += [f"The upstream obeys `{sample.sent_as('limit_param')}`."] * (len(sample.records) > 1)
        return
    if "limit_param" in sample.fixed or not (name or tune) or not sample.can_add_params:
        return
    for other in candidate_names(sample, frameworks.names("limit"), LIMIT_NAME):
        if other != name and await _sets_the_size(sample, other):
            size = {} if "page_size" in sample.fixed else {"page_size": await _accepted_size(sample, other)}
            sample.warn(f"The size of a page is set by `{other}`.", {"limit_param": other, **size})
            return
    if name:
        sample.warn(f"The upstream ignores `{name}`, and the other usual names.", {"limit_param": ""})


async def find_largest(sample: Sample[ListConfig]) -> None:
    """Too large a size may be refused, cut to the most that is allowed, or replaced by the default."""
    config = sample.config
    if "page_size" in sample.fixed:
        return
    if not config.limit_param:
        size = len(sample.records)
        if size != config.page_size and size and await holds(lambda: _has_second_page(sample, sample.replies[0], size)):
            sample.warn(f"The upstream's pages have a fixed size of {size:,}.", {"page_size": size})
        return
    replies: dict[int, Reply] = {}  # by the size that was asked for
    most = 0
    for size in _SIZES:
        if size > most and (reply := await try_params(sample, {}, size)):
            replies[size], most = reply, max(most, len(records_in(sample, reply)))
    giving_most = [size for size, reply in replies.items() if len(records_in(sample, reply)) == most]
    if not giving_most:
        return
    best = giving_most[0]  # with no paging, the one page must hold all that the collection grows to
    if config.paging != "none":
        is_full = most > 0 and await holds(lambda: _has_second_page(sample, replies[best], best))
        best = most if is_full else min((size for size in giving_most if size >= _ROOM_TO_GROW), default=best)
    if best != config.page_size:
        sample.warn(f"The upstream can be asked for {best:,} records a page.", {"page_size": best})


async def _has_second_page(sample: Sample[ListConfig], first: Reply, size: int) -> bool:
    config, length = sample.config, len(records_in(sample, first))
    more, token = sample.pages.next_page(first, None, length, length)
    if more is False or token is None:
        return False
    second = await sample.pages.get(config.paginator.first_query(config.first_cursor), token, size)
    return bool(records_in(sample, second) or guesses.totals_in(first, length + 1))


async def _sets_the_size(sample: Sample[ListConfig], name: str) -> bool:
    async def ask(size: int) -> list[str] | None:
        is_written = name == sample.config.limit_param
        reply = await (try_params(sample, {}, size) if is_written else try_params(sample, {name: size}))
        return None if reply is None else identities(sample, records_in(sample, reply))

    usual, small = identities(sample, sample.records), small_size(sample)
    if len(usual) < 2:
        return await is_understood(sample, name) and await ask(_SIZES[-1]) == usual
    if (shown := await ask(small)) is None:  # the upstream may have a least size
        return len(usual) >= _SIZES[-2] and len(await ask(2 * len(usual)) or ()) > len(usual)
    # A page may be shorter than was asked, if permissions hide some records. A filter of this name would hide more.
    is_shorter = len(shown) == small or (0 < len(shown) < len(usual) and shown == usual[: len(shown)])
    return is_shorter and len(await ask(len(usual)) or ()) > len(shown)


async def _accepted_size(sample: Sample[ListConfig], name: str) -> int:
    for size in (size for size in _SIZES if size <= sample.config.page_size):
        reply = await try_params(sample, {name: size})
        if reply is not None and len(records_in(sample, reply)) >= min(size, len(sample.records)):
            return size
    return max(len(sample.records), 1)
