"""The checks of a feed whose position is a token that the upstream issues."""

from refetch.config.token import TokenConfig
from refetch.core.paths import getter
from refetch.probe import layout
from refetch.probe.dry_run import NO_CHANGE, WAITING, wait_for_records
from refetch.probe.sample import Sample, corrected
from refetch.upstream.pages import as_token
from refetch.upstream.reply import Reply

_MAX_PAGES = 5


async def check_token_feed(sample: Sample[TokenConfig], wait: float) -> None:
    config, starts, upstream = sample.config, sample.config.start_tokens, sample.upstream
    if not (config.is_generic and config.pages_can_be_sampled and config.stream is None):
        await wait_for_records(sample, corrected(config, {"start": "beginning"}) or config, wait)
        layout.check_names(sample)
        return
    checkpoint = await _read_window(sample, starts.get("beginning") or starts.get("now"))
    deadline = upstream.clock.steady() + wait
    while checkpoint and not sample.records and (left := deadline - upstream.clock.steady()) > 0:
        await upstream.sleep(min(sample.config.poll_seconds, 1, left), WAITING.format(left))
        checkpoint = await _read_window(sample, checkpoint)
    if not sample.records:
        sample.warn(NO_CHANGE)
        return
    layout.check_names(sample)
    layout.check_deleted(sample)
    if checkpoint and (last := sample.pages.items(sample.replies[-1])):

        async def moves_on() -> bool:
            return (await sample.items([(sample.config.checkpoint_param, checkpoint)]))[:1] != last[:1]

        passed = f"The upstream carries on from `{sample.sent_as('checkpoint_param')}`."
        await layout.check_parameter(sample, "checkpoint_param", moves_on, passed, "it gave the same records again")


async def _read_window(sample: Sample[TokenConfig], token: str | None) -> str | None:
    """Reads a few pages, and returns the checkpoint that they end with."""
    query = [(sample.config.checkpoint_param, token)] if token else []
    reply = await sample.pages.get(query)
    for _ in range(_MAX_PAGES):
        layout.keep(sample, reply)
        if reply.empty or (sample.config.empty_keeps_checkpoint and not sample.pages.items(reply)):
            return _checkpoint(sample, reply) or token
        if sample.pages.cursor(reply) is None and _checkpoint(sample, reply) is None:
            layout.find_paging(sample, reply)
        if (cursor := sample.pages.cursor(reply)) is None:
            if _checkpoint(sample, reply) is None:
                layout.report_missing(sample, "checkpoint", "page", [reply.json])
            return _checkpoint(sample, reply)
        reply = await sample.pages.get(query if sample.config.checkpoint_with_cursor else [], cursor)
    return None  # the dry run's poll will read further


def _checkpoint(sample: Sample[TokenConfig], reply: Reply) -> str | None:
    return as_token(getter(sample.config.fields.checkpoint)(reply.json), "fields.checkpoint")
