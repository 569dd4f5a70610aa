"""Finding the fields that change on every read, and suggesting that they are ignored."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from refetch.config.list import ListConfig
from refetch.config.timestamp import TimestampConfig
from refetch.feeds.records import compared_part
from refetch.feeds.volatile import differing
from refetch.probe.sample import Sample

Records = Mapping[Any, Any]  # by whatever identifies a record from one read to the next

_APART_SECONDS = 1.05  # over a second, so that a field holding the request's time differs between reads


async def check_volatile(
    sample: Sample[ListConfig | TimestampConfig],
    earlier: Records,
    read_at: float,
    read: Callable[[], Awaitable[Records]],
) -> None:
    """A field must differ in two rereads in a row, and stay the same in no record. Anything less may be a real edit."""
    config, upstream = sample.config, sample.upstream

    def as_compared(record: Any) -> Any:
        return compared_part(record, config.ignore, tuple(config.baseline.ignore_prefixes))

    suspects: set[str] | None = None
    for _ in range(2):
        if (left := read_at + _APART_SECONDS - upstream.clock.steady()) > 0:
            await upstream.sleep(left, "Reading the same records again")
        later, read_at = await read(), upstream.clock.steady()
        compared = [differing(as_compared(earlier[key]), as_compared(later[key])) for key in earlier if key in later]
        differ = {path for paths, _ in compared for path in paths} - {path for _, same in compared for path in same}
        earlier, suspects = later, differ if suspects is None else differ & suspects
        if not suspects:
            return
    paths = sorted(suspects or ())
    sample.warn(
        f"Unchanged records differ on every read at {', '.join(f'`{path}`' for path in paths)}, which looks like news.",
        {"ignore": [*config.ignore, *paths]},
    )
