"""Subscriptions and their attempts, as the commands show them."""

import json
from typing import Any

from refetch.cli.output import Json, Part, count, relative, say, state, table


def condition(row: Json) -> Part:
    """A source's or a subscription's state, with its trouble and any delay where the state doesn't show those."""
    trouble = row["trouble"] not in (None, row["state"]) and row["trouble"].replace("_", " ")
    remarks = [trouble, row.get("catching_up") and "catching up", row.get("waiting_until") and "waiting"]
    if row["state"] == "failing" or not any(remarks):
        return state(row["state"])
    return ", ".join(word for word in (row["state"], *remarks) if word), "yellow"


def _pending(row: Json) -> str:
    return f"{'about ' if row['pending_estimated'] else ''}{row['pending']:,}"


def _recipient(row: Json) -> str:
    return str(row["url"] or row["target"]) if row["readers"] is None else count(row["readers"], "stream reader")


def show_health(found: list[Json]) -> None:
    if not found:
        say("No subscriptions. Try `refetch listen`, or `refetch subscriptions create URL`.")
        return
    rows = ([one["id"], condition(one), relative(one["fresh_as_of"]), _pending(one), _recipient(one)] for one in found)
    table(["Subscription", "State", "Fresh as of", ">Pending", "Sent to"], rows)
    # Under the table and not in it, where a narrow terminal would squeeze them.
    for one in found:
        if one["last_error"]:
            say()
            retry = f" (next try {relative(one['next_attempt_at'], now='now')})" if one["next_attempt_at"] else ""
            say((f"{one['id']}: ", "bold"), (one["last_error"], "red"), retry, indent=2)


def show_settings(found: Json) -> None:
    shown = {field: value for field, value in found.items() if value not in (None, "", {}) or field == "sources"}
    table(["", ""], ([(field, "bold"), _cell(field, value)] for field, value in shown.items()))


def _cell(field: str, value: Any) -> Part:
    if field == "state":
        return state(value)
    if field.endswith(("_at", "_as_of")):
        return f"{relative(value)} ({value})"
    if isinstance(value, list):
        return ", ".join(value[:20]) + (f" and {len(value) - 20:,} more" if len(value) > 20 else "")
    return "all" if value is None else value if isinstance(value, str) else json.dumps(value)


def show_attempts(attempts: list[Json]) -> None:
    table(["When", "Message", ">Resources", "Result", ">Took", "Key"], map(_attempt_row, attempts))
    failures: dict[str, list[Json]] = {}
    for attempt in attempts:
        if not attempt["delivered"]:
            failures.setdefault(why_failed(attempt), []).append(attempt)
    for failure, alike in failures.items():
        when = f"{count(len(alike), 'failure')}, last {relative(alike[0]['at'])}: "
        say((when, "bold"), (failure, "red"), indent=2)


def _attempt_row(attempt: Json) -> list[Part]:
    result = str(attempt["status"] or ("delivered" if attempt["delivered"] else "failed"))
    colored = (result, "green" if attempt["delivered"] else "red")
    size = f"{attempt['resources'] or '-'}"
    return [relative(attempt["at"]), attempt["type"], size, colored, took(attempt), attempt["key"][:10]]


def took(attempt: Json) -> str:
    return f"{attempt['duration'] * 1000:,.0f} ms"


def why_failed(attempt: Json) -> str:
    error, reply = attempt["error"], " ".join(attempt["reply"].split())[:300]
    return f"{error}. Its reply: {reply}" if reply and reply[:40] not in error else str(error)
