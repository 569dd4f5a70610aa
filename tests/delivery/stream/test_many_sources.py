"""Streams with so many sources that their ids are compressed and spaced out, and sources that come and go."""

import base64
import zlib

import pytest

from refetch.core.subscription import bookmark
from refetch.store.source import sources
from tests.delivery.stream.test_streams import first_reason, stream
from tests.support.rig import NEKTIR, NO_BASELINE

MANY = bookmark.FEW_SOURCES + 1

# The releases at 5e0fcbb and bd2b321 both wrote these, after the first batch of the changes a, b and c in s1.
OLD_POSITIONS = {
    2: "3fcc1b636e;0;s0,d8fe20c930,1,1;s1,d8fe20c930,1,1,,,1800000061.25,1,,4,3,1800000061.25",
    21: "3fcc1b636e;0;s0,d8fe20c930,1,1;s1,d8fe20c930,1,1,,,1800000061.25,1,,4,3,1800000061.25;s10,d8fe20c930,1,1;"
    "s11,d8fe20c930,1,1;s12,d8fe20c930,1,1;s13,d8fe20c930,1,1;s14,d8fe20c930,1,1;s15,d8fe20c930,1,1;"
    "s16,d8fe20c930,1,1;s17,d8fe20c930,1,1;s18,d8fe20c930,1,1;s19,d8fe20c930,1,1;s2,d8fe20c930,1,1;"
    "s20,d8fe20c930,1,1;s3,d8fe20c930,1,1;s4,d8fe20c930,1,1;s5,d8fe20c930,1,1;s6,d8fe20c930,1,1;s7,d8fe20c930,1,1;"
    "s8,d8fe20c930,1,1;s9,d8fe20c930,1,1",
}


async def start(rig, count):
    await rig.start(sources={f"s{number}": NEKTIR | NO_BASELINE for number in range(count)})


def changes_with_ids(reader):
    """For each change that was written to the reader, whether its event has an id."""
    events = b"".join(reader.frames).split(b"\n\n")
    return [event.startswith(b"id: ") for event in events if b"resources.invalidated" in event]


@pytest.mark.parametrize("count", OLD_POSITIONS)
async def test_a_position_from_an_earlier_release_resumes(lite, connect, count):
    await start(lite, count)
    await stream(lite, max_batch=2)
    await lite.invalidate(*"abc", source="s1")
    reader = await connect(lite, last=OLD_POSITIONS[count])
    assert await reader.news() == ["c"]
    assert await reader.is_quiet()


async def test_with_few_sources_every_change_has_a_plain_id(lite, connect):
    await start(lite, bookmark.FEW_SOURCES)
    await stream(lite)
    reader = await connect(lite)
    for id in "abc":
        await lite.invalidate(id, source="s1")
        assert await reader.news() == [id]
    assert changes_with_ids(reader) == [True] * 3
    assert ";s1,d8fe20c930,4," in reader.last


async def test_a_trickle_has_few_ids_and_only_what_came_after_the_last_is_sent_again(lite, connect):
    await start(lite, MANY)
    await stream(lite)
    reader, ids = await connect(lite), [f"{number:02}" for number in range(MANY)]
    for number, id in enumerate(ids):
        await lite.invalidate(id, source=f"s{number}")
        assert await reader.news() == [id]
    first, second = (index for index, has_id in enumerate(changes_with_ids(reader)) if has_id)
    assert first == 0
    between = [len(frame) for frame in reader.frames[2 : second + 1]]
    assert sum(between) < 200 * MANY <= sum(between) + between[-1]

    again, unconfirmed = await connect(lite, last=reader.last), ids[second + 1 :]
    assert unconfirmed
    assert [await again.news() for _ in unconfirmed] == [[id] for id in unconfirmed]
    assert await (await connect(lite, last=again.last)).is_quiet()  # A connection's first changes end with an id.
    assert await reader.is_quiet()
    assert await (await connect(lite, last=reader.last)).is_quiet()  # So do changes that heartbeats follow.


async def test_a_reader_that_is_cut_off_anywhere_in_a_burst_misses_nothing(lite, connect):
    await start(lite, MANY)
    await stream(lite)
    last = await (await connect(lite)).close()
    for number in range(MANY):
        await lite.invalidate(f"{number:0100}", source=f"s{number}")
    reader, heard, positions = await connect(lite, last=last), [], {}
    for count in range(1, MANY + 1):
        heard.append(await reader.news())
        positions.setdefault(reader.last, count)
    assert changes_with_ids(reader).count(True) == 4  # After every six events, and on the last.
    for position, count in list(positions.items())[1:]:
        again = await connect(lite, last=position)
        assert [await again.news() for _ in heard[count:]] == heard[count:]
        assert await again.is_quiet()


async def test_readers_that_are_due_ids_at_different_times_share_one_check_of_one_source(lite, connect, monkeypatch):
    await start(lite, MANY)
    await stream(lite)
    early = await connect(lite)
    await lite.invalidate("1", source="s1")
    await early.news()
    late = await connect(lite, last=early.last)
    composer, checked = lite.relay.streams._composer, []
    announce = composer.announce

    async def counted(subscription, progress, source):
        checked.append(source.name)
        return await announce(subscription, progress, source)

    monkeypatch.setattr(composer, "announce", counted)
    for id in "23":
        await lite.invalidate(id, source="s2")
        assert await early.news() == await late.news() == [id]
    assert (changes_with_ids(early), changes_with_ids(late)) == ([True, False, False], [True, False])
    assert early.frames[-1] is late.frames[-1]
    assert set(checked) - {"s1"} == {"s2"}  # The last check of s1 may come late.


async def test_changes_that_are_held_back_go_out_when_the_hold_ends_though_nothing_is_written(lite, connect):
    await start(lite, 1)
    await stream(lite, heartbeat_seconds=3600)
    reader = await connect(lite)
    await lite.invalidate("1", source="s0")
    async with sources.edit(lite.database, "s0") as (_, source):
        source.hold.ready_seq, source.hold.since = source.head - 1, lite.clock()
    await lite.relay.source_cache.run_once()
    await (await connect(lite)).close()  # Meanwhile the first reader finds that the change is held back.
    assert not changes_with_ids(reader)
    lite.clock.advance(5)
    assert await reader.news() == ["1"]


async def test_a_damaged_compressed_position_gets_a_resync(lite, connect):
    await start(lite, MANY)
    await stream(lite)
    last = await (await connect(lite)).close()
    assert await first_reason(connect, lite, last) is None
    text = zlib.decompress(base64.urlsafe_b64decode(last[2:]))
    assert len(last) < len(text) / 2
    contents = b"\xff", text + b";s0,d8fe20c930,1" * 70_000
    packed = ("z." + base64.urlsafe_b64encode(zlib.compress(content)).decode() for content in contents)
    for damaged in "z.", "z.é", "z.AAAA", last[:-4], last[:-5], last[:20] + last[24:], *packed:
        assert await first_reason(connect, lite, damaged) == "unknown_position", damaged[:80]


async def test_a_short_id_that_expands_to_many_copies_of_a_mark_costs_no_more_than_one(lite, connect, monkeypatch):
    await start(lite, 1)
    await stream(lite)
    last = await (await connect(lite)).close()
    parse, parsed = bookmark._parse_mark, []
    monkeypatch.setattr(bookmark, "_parse_mark", lambda text: parsed.append(text) or parse(text))
    packed = "z." + base64.urlsafe_b64encode(zlib.compress((last + ";a,b,0" * 170_000).encode())).decode()
    assert await first_reason(connect, lite, packed) is None
    assert parsed.count("a,b,0") == 1


@pytest.mark.parametrize("count", [2, MANY])
async def test_a_source_that_is_gone_is_passed_over_and_one_that_is_made_again_gets_a_resync(lite, connect, count):
    gone = f"s{count - 1}"
    await start(lite, count)
    await stream(lite, repeat_after_seconds=0)
    await lite.invalidate("old", source=gone)
    await start(lite, count - 1)
    connected = await connect(lite)
    before = connected.last
    await lite.call("DELETE", f"/v1/sources/{gone}", expect=204)
    await lite.invalidate("1", source="s0")
    assert await connected.news() == await (await connect(lite, last=before)).news() == ["1"]
    assert gone not in lite.relay.streams.connected_readers()["sub"].positions

    lite.clock.advance(1)
    await start(lite, count)
    await lite.invalidate("new", "newer", source=gone)
    reader = await connect(lite, last=before)
    assert [await reader.news(), await reader.news()] == [["1"], ["source_started"]]
    assert await (await connect(lite, last=connected.last)).news() == ["subscription_changed"]
