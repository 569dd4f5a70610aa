import signal

import pytest

from tests.campaign.campaign import DECK, GAPS, SLOW, run_campaign
from tests.campaign.faults import restart
from tests.campaign.stage import start_services
from tests.support.process import eventually

pytestmark = pytest.mark.timeout(400)


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
async def test_no_kind_of_fault_breaks_the_promise(tmp_path, database):
    async with start_services(tmp_path, database, seed=1, cast=4) as stage:
        landed = await run_campaign(stage, seed=1, events=2000, faults=10, deck=dict.fromkeys(DECK, 1))
    assert stage.checker.examples == []
    assert set(landed) == {*DECK, *SLOW, *GAPS} - ({"postgres_restart"} if database == "sqlite" else set())
    for evidence in (
        "covered by name",
        "drawn: covered by name",
        "lists: covered by name",
        "resyncs, checkpoint_expired",
        "repeated messages",
        "freshness claims",
        "heartbeat claims",
        "messages that overlapped",
        "answers out of order",
    ):
        assert stage.checker.counts[evidence]


@pytest.mark.parametrize(
    ("sabotage", "burst", "expected", "side_effects"),
    [
        ("drop", 4000, "uncovered", {"early_freshness"}),
        ("recompose", 20, "two_bodies", set()),
        ("overclaim", 300, "early_freshness", set()),
        ("resync", 20, "needless_resync", set()),
    ],
)
async def test_a_sabotaged_relay_is_caught_for_the_right_reason(tmp_path, sabotage, burst, expected, side_effects):
    async with start_services(tmp_path, "sqlite", seed=1, sabotage=sabotage) as stage:
        # A window that was opened just before a burst claims too little to be caught, so there may be several.
        for _ in range(5):
            for feed in stage.feeds:
                feed.publish(burst)
            assert await stage.subscribers[0].traps.set("lose the answer")
            await stage.quiet_point()
            if stage.checker.violations:
                break
    assert set(stage.checker.violations) - side_effects == {expected}, stage.checker.examples


async def test_a_position_that_moves_past_an_unanswered_message_is_caught(tmp_path):
    async with start_services(tmp_path, "sqlite", seed=1, sabotage="skip_unanswered") as stage:
        await run_campaign(stage, seed=1, events=0, faults=1, deck={"overtaken_failure": 3}, slow=[], gaps=[])
    side_effects = {"early_freshness", "twice_in_flight"}
    assert set(stage.checker.violations) - side_effects == {"uncovered"}, stage.checker.examples


async def test_a_relay_that_never_unparks_is_caught(tmp_path):
    async with start_services(tmp_path, "sqlite", seed=1, sabotage="stay_parked") as stage:
        for _ in range(2):  # only the first concerns "picky"
            stage.feeds[0].publish_once()
            await stage.quiet_point()
        await eventually(lambda: stage.query("SELECT 1 FROM progress WHERE subscription_id = 'picky' AND parked_until"))
        assert not stage.checker.violations
        stage.feeds[0].publish(60)
        await stage.quiet_point()
    assert any(example.startswith("uncovered: picky") for example in stage.checker.examples)


async def test_replicas_share_the_work_and_take_over_from_one_that_is_killed_or_frozen(tmp_path):
    async def shared_by(replicas):
        async def is_even():
            for table in "sources", "(SELECT owner FROM progress WHERE parked_until IS NULL) awake":
                rows = f"SELECT r.id, count(*) FROM {table} LEFT JOIN replicas r ON r.id = owner GROUP BY 1"
                held = dict(await stage.query(rows))
                if None in held or len(held) != replicas or max(held.values()) - min(held.values()) > 1:
                    return False
            return True

        await eventually(is_even)

    async with start_services(tmp_path, "postgres", seed=1) as stage:
        witness, killed, frozen = stage.relays
        async with stage.flowing(400):
            await shared_by(3)

            killed.kill()
            await shared_by(2)
            await stage.caught_up(witness)
            await restart(killed)
            await shared_by(3)

            frozen.process.send_signal(signal.SIGSTOP)
            await shared_by(2)
            await stage.caught_up(witness)
            frozen.process.send_signal(signal.SIGCONT)
            await shared_by(3)
        await stage.quiet_point()
    assert stage.checker.examples == []
    assert stage.checker.counts["covered by name"] > stage.checker.counts["events"]
