import asyncio
import io
import json
import sys
from datetime import datetime

import pytest

from refetch import telemetry


@pytest.mark.parametrize("value", ["plain", "\ud800", 2**64])
def test_any_value_makes_a_line_of_the_log(value):
    line = json.loads(telemetry._json_line(None, "info", {"value": value}).encode())
    assert (line["value"], datetime.fromisoformat(line["timestamp"]).tzname()) == (value, "UTC")


async def test_lines_are_written_in_order_by_the_next_turn_and_trouble_at_once(capsys):
    output = telemetry._Output()
    output.info("a")
    output.error("b")
    assert capsys.readouterr().err == "a\nb\n"
    for line in "cd":
        output.info(line)
        await asyncio.sleep(0)
        assert capsys.readouterr().err == f"{line}\n"


def test_a_line_outside_the_loop_is_written_at_once(capsys):
    telemetry._Output().info("a")
    assert capsys.readouterr().err == "a\n"


def test_a_line_that_cannot_be_written_is_dropped(capsys, monkeypatch):
    output = telemetry._Output()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", io.TextIOWrapper(io.BufferedReader(io.BytesIO())))  # raises an OSError
        output.warning("lost")
    output.warning("kept")
    assert capsys.readouterr().err == "kept\n"
