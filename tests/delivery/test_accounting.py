import json
from datetime import datetime

import pytest

from refetch import telemetry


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


@pytest.mark.parametrize("value", ["plain", "\ud800", 2**64])
def test_any_value_makes_a_line_of_the_log(value):
    line = json.loads(telemetry._json_line(None, "info", {"value": value}).encode())
    assert (line["value"], datetime.fromisoformat(line["timestamp"]).tzname()) == (value, "UTC")
