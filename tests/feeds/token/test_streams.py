"""Streams, long polls and overlaps of token feeds, with no store."""

import asyncio
import json

import httpx
import pytest

from refetch.config.file import parse_config
from refetch.config.settings import settings_from
from refetch.core.errors import SetupError
from refetch.feeds.engines import open_feed
from refetch.feeds.token import frames, reader, stream_reader
from refetch.feeds.token.frames import Frame, Framer
from refetch.upstream.client import Upstream
from refetch.upstream.errors import FeedError, ThrottledError
from tests.support.rig import Clock
from tests.support.streams import event_stream, json_lines

SOURCE = {"kind": "token", "url": "https://feed.test/events", "resource_type": "thing"}
STREAM = {"stream": {"format": "json_lines", "quiet_seconds": 0.02}}
AT_1 = {"owed": None, "checkpoint": "1"}


def page(number, **more):
    return {"data": [{"id": f"r{number}", **more}], "checkpoint": str(number)}


class Open(httpx.AsyncByteStream):
    """Sends its pieces, and then stays open."""

    def __init__(self, *pieces):
        self.pieces, self.closed = (
            [p if isinstance(p, bytes) else json.dumps(p).encode() + b"\n" for p in pieces],
            False,
        )

    async def __aiter__(self):
        for piece in self.pieces:
            yield piece
        await asyncio.Future()

    async def aclose(self):
        self.closed = True


class Reading:
    """A feed whose upstream gives these responses in turn."""

    def __init__(self, settings, *responses):
        self.clock, self.asked, self.steps, self._responses = Clock(), [], [], iter(responses)
        config = parse_config({"sources": {"main": SOURCE | settings}}).sources["main"]
        self.feed = open_feed(
            config, Upstream(config, settings_from({}), self.clock, httpx.MockTransport(self._answer))
        )

    def _answer(self, request):
        self.asked.append(dict(request.url.params))
        response = next(self._responses)
        if isinstance(response, Open):
            return httpx.Response(200, stream=response)
        return httpx.Response(200, json=response) if isinstance(response, dict) else response

    async def read(self, steps):
        async for step in steps:
            self.steps.append(step)
        return self

    async def poll(self, state=AT_1):
        return await self.read(self.feed.changes(state))

    @property
    def ids(self):
        return [record.changes[0].id for step in self.steps if not step.silent for record in step.records]

    @property
    def fresh_checkpoints(self):
        return [step.state["checkpoint"] for step in self.steps if step.fresh_as_of]


def test_events_are_the_same_wherever_the_pieces_are_cut():
    text = b'\xef\xbb\xbfid: 1\r\ndata: {"a":\r\ndata:1}\r\n\r\n: ping\n\nevent: x\rdata: 2\r\rid: 3\ndata: cut'
    for cut in range(len(text)):
        framer = Framer("sse")
        found = [frame for piece in (text[:cut], b"", text[cut:]) for frame in framer.feed(piece)]
        assert found == [Frame(b'{"a":\n1}', "1"), Frame(b"2", "1", "x")]
        assert framer.is_inside_message


def test_a_name_belongs_to_one_event_and_needs_no_data():
    framer = Framer("sse")
    assert framer.feed(b"event: reset\n") == [] and framer.is_inside_message
    assert framer.feed(b"\ndata: 1\n\n") == [Frame(b"", None, "reset"), Frame(b"1", None, "message")]


@pytest.mark.parametrize(
    ("data", "read"), [(b' {"id": 1}', {"id": 1}), (b"[1]", [1]), (b"12e45", "12e45"), (b"[END]", "[END]"), (b"", "")]
)
def test_an_envelope_parses_only_objects_and_lists(data, read):
    assert json.loads(Frame(data, "1", "delete").envelope()) == {"event": "delete", "data": read}


async def test_a_broken_object_in_an_envelope_fails_the_poll():
    with pytest.raises(FeedError, match="invalid JSON"):
        await Reading({"stream": {"format": "sse", "envelope": True}}, event_stream('data: {"cut\n\n')).poll()


async def test_without_an_envelope_a_name_with_no_data_is_passed_over():
    text = f"event: ping\n\nevent: any\ndata: {json.dumps(page(2))}\n\n"
    reading = await Reading({"stream": {"format": "sse"}}, event_stream(text), event_stream("")).poll()
    assert (reading.ids, reading.fresh_checkpoints) == (["r2"], ["2"])


def test_json_lines_can_have_no_envelope():
    with pytest.raises(SetupError, match="only server-sent events have names"):
        Reading({"stream": {"format": "json_lines", "envelope": True}})


async def test_a_page_that_is_too_large_is_asked_for_again_and_a_full_smaller_one_is_not_the_end():
    settings = {"page_size": 2, "ends_at": "short_page", "errors": {"page_too_large": ["410 BIG"]}}
    too_large, last = httpx.Response(410, json={"code": "BIG"}), {"data": [], "checkpoint": "3"}
    reading = await Reading(settings, too_large, page(2), page(3), last).poll()
    asked = [(query["checkpoint"], query["limit"]) for query in reading.asked]
    assert asked == [("1", "2"), ("1", "1"), ("2", "1"), ("3", "1")]
    assert (reading.ids, [step.gap for step in reading.steps if step.gap]) == (["r2", "r3"], [])


@pytest.mark.parametrize(("format", "piece"), [("json_lines", b"x" * 40), ("sse", b"data: " + b"x" * 33 + b"\n")])
def test_a_message_past_the_limit_is_refused(format, piece, monkeypatch):
    monkeypatch.setattr(frames, "MESSAGE_BYTES", 100)
    framer = Framer(format)
    framer.feed(piece * 2)
    with pytest.raises(FeedError, match="larger than the limit"):
        framer.feed(piece)


async def test_a_poll_ends_when_the_stream_falls_quiet_and_closes_it():
    reading = await Reading(STREAM, body := Open(page(2), b"\n", page(3))).poll()
    assert (reading.ids, reading.fresh_checkpoints, body.closed) == (["r2", "r3"], ["3"], True)


async def test_a_stream_that_closes_after_news_is_not_taken_to_be_at_its_end():
    reading = await Reading(STREAM, json_lines([page(2)]), json_lines([page(3)]), json_lines([])).poll()
    assert ([query["checkpoint"] for query in reading.asked], reading.fresh_checkpoints) == (["1", "2", "3"], ["3"])


async def test_a_busy_stream_is_fresh_once_its_records_reach_the_present():
    now = Clock()()
    body = Open(page(2, at=now - 1), page(3, at=now + 1), page(4, at=now + 2))
    assert (await Reading(STREAM | {"fields": {"updated_at": "at"}}, body).poll()).fresh_checkpoints == ["3"]


async def test_the_head_is_not_reached_while_more_of_it_is_to_come():
    settings = STREAM | {"reset_check": {"url": "head", "head": "head"}}
    body = Open(page(3) | {"has_more": True}, page(3, id="rest"), page(4))
    reading = await Reading(settings, {"head": 3}, body).poll()
    assert (reading.ids, reading.fresh_checkpoints) == (["r3", "rest"], ["3"])


@pytest.mark.parametrize(
    ("ending", "error"),
    [
        (b'{"data": [', "closed in the middle"),
        (b"<html>\n", "HTML"),
        (b'{"error": "down"}\n', "with an error"),
        (b'{"data": [{"id": 1}]}\n', "`fields.checkpoint`"),
        (b'{"rows": [{"id": 1}], "checkpoint": "9"}\n', "`fields.items`"),
    ],
)
async def test_a_bad_message_fails_the_poll_and_moves_nothing(ending, error):
    reading = Reading(STREAM | {"errors": {"failed": [{"when": "error"}]}}, httpx.Response(200, content=ending))
    with pytest.raises(FeedError, match=error):
        await reading.poll()
    assert reading.steps == []


async def test_what_came_before_a_throttle_is_kept():
    reading = Reading(STREAM | {"errors": {"throttled": [{"when": "slow"}]}}, json_lines([page(2), {"slow": True}]))
    with pytest.raises(ThrottledError):
        await reading.poll()
    assert (reading.ids, reading.fresh_checkpoints) == (["r2"], [])


async def test_a_stream_that_stalls_inside_a_message_fails():
    with pytest.raises(FeedError, match="stalled"):
        await Reading(STREAM | {"timeout_seconds": 0.05}, Open(b'{"data": [')).poll()


async def test_a_stream_that_gives_no_first_checkpoint_says_so(monkeypatch):
    monkeypatch.setattr(stream_reader, "_NO_PROGRESS_SECONDS", 0.05)
    with pytest.raises(FeedError, match="needs a `start_request`"):
        await Reading(STREAM, Open({"hello": True})).poll({})


async def test_a_login_page_is_not_taken_for_a_stream_with_no_events():
    with pytest.raises(FeedError, match="text/html, and not with server-sent events"):
        await Reading({"stream": {"format": "sse"}}, httpx.Response(200, html="<html>\n\n")).poll()


async def test_listening_leaves_room_in_the_budget_for_polls(monkeypatch):
    monkeypatch.setattr(reader, "_BUSY_SECONDS", 0)
    settings = {"long_poll": {"wait": "yes"}, "max_requests_per_minute": 20}
    reading = Reading(settings, *(page(number) for number in range(2, 30)))
    with pytest.raises(ThrottledError):
        await reading.read(reading.feed.listen(AT_1, 5))
    assert reading.asked[1] == {"checkpoint": "2", "wait": "yes", "limit": "100"}
    assert (len(reading.ids), reading.fresh_checkpoints) == (len(reading.asked), [])
    assert (await reading.poll(reading.steps[-1].state)).fresh_checkpoints


async def test_an_upstream_that_does_not_wait_is_not_asked_again_at_once():
    reading = Reading({"long_poll": {"wait": "yes"}}, *[{"data": [], "checkpoint": "1"}] * 9)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(reading.read(reading.feed.listen(AT_1, 5)), 0.2)
    assert len(reading.asked) == 1


async def test_an_overlap_never_moves_the_position_back():
    settings = {"checkpoint_overlap": 10, "fields": {"event_id": "id"}}
    reading = await Reading(settings, page(95)).poll({"owed": None, "checkpoint": "100"})
    assert (reading.asked[0]["checkpoint"], reading.ids, reading.fresh_checkpoints) == ("90", ["r95"], ["100"])


async def test_a_start_from_a_time_that_finds_nothing_keeps_that_time():
    start = {"params": {"from": "{time}"}, "time_format": "epoch_seconds"}
    settings = {"start_request": start, "checkpoint_is_url": True, "empty_keeps_checkpoint": True}
    reading = await Reading(settings, *[{"data": []}] * 3).poll({})
    reading.clock.advance(600)
    await reading.poll(reading.steps[-1].state)
    assert reading.asked == [{"from": "1800000000"}] * 3


async def test_history_is_measured_from_the_last_poll_and_not_from_the_last_change():
    reading = await Reading({"history_seconds": 100}, *[{"data": [], "checkpoint": "1"}] * 9).poll()
    for seconds, gaps in (90, []), (90, []), (101, ["checkpoint_expired"]):
        reading.clock.advance(seconds)
        await reading.poll(reading.steps[-1].state)
        assert [step.gap for step in reading.steps if step.gap] == gaps


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        (STREAM | {"checkpoint_overlap": 5, "fields": {"event_id": "id"}}, "only works with pages"),
        (STREAM | {"long_poll": {"wait": "yes"}}, "keep only one"),
        (STREAM | {"checkpoint_is_url": True}, "can't be used with"),
        (STREAM | {"start_request": {"path": "/start"}}, "needs `start_request.checkpoint`"),
        (STREAM | {"fields": {"checkpoint": ""}}, "only be empty for server-sent events"),
        ({"reset_check": {"head": "head"}}, "needs a `url`"),
    ],
)
def test_settings_that_cannot_work_together_are_refused(settings, error):
    with pytest.raises(SetupError, match=error):
        parse_config({"sources": {"main": SOURCE | settings}})
