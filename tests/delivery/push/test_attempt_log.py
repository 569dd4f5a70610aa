from refetch import telemetry
from refetch.core.subscription.progress import Attempt
from refetch.delivery.push.attempt_log import record_attempts
from refetch.store.subscription import subscriptions


def answers_timed():
    return telemetry.REGISTRY.get_sample_value("refetch_attempt_seconds_count")


async def test_answer_times_count_callbacks_and_no_acknowledgements_of_pulls(lite):
    await lite.start()
    await lite.subscribe(target="pull", url=None)
    await lite.subscribe("called")
    await lite.invalidate("a")
    before = answers_timed()
    pulled = await lite.call("GET", "/v1/subscriptions/sub/next")
    assert (await lite.act("ack", {"id": pulled["id"]}))["acknowledged"]
    assert answers_timed() == before
    assert await lite.news() == ["a"]
    assert answers_timed() == before + 1


async def test_an_answer_counts_in_every_bucket_that_its_time_is_within(lite):
    def buckets():
        bounds = "0.25", "0.5", "10.0", "+Inf"
        return [telemetry.REGISTRY.get_sample_value("refetch_attempt_seconds_bucket", {"le": le}) for le in bounds]

    await lite.start()
    await lite.subscribe()
    stored, before = await subscriptions.get(lite.database, "sub"), buckets()
    for seconds in 0.5, 15:
        record_attempts(stored.subscription, [Attempt("key", "source.heartbeat", 0, 0, seconds, 200, None)], 0)
    assert [now - was for now, was in zip(buckets(), before, strict=True)] == [0, 1, 1, 2]
