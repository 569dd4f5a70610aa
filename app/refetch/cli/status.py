"""`refetch status` and `refetch trace`: whether caches are fresh, and who has been told of a resource's change."""

from collections.abc import Iterator
from typing import Annotated

import typer

from refetch.cli.client import Api, segment
from refetch.cli.options import AsJson
from refetch.cli.output import Json, Part, count, print_json, relative, say, state, table, working
from refetch.cli.subscription_tables import condition, show_health

_MEANINGS = {
    "told": "It has acknowledged the change",
    "pending": "It has yet to acknowledge the change",
    "unknown": "An edit or a replay has left no record of whether it was told",
    "streamed": "Every connected reader was sent the change, or began after it",
    "no_readers": "It is a stream with no reader. One that comes back is sent what it missed",
    "filtered": "Its filters leave this resource out",
    "subscribed_later": "It subscribed after the change",
}


def status(
    check: Annotated[bool, typer.Option("--check", help="Exit with 1 unless all is well.")] = False,
    as_json: AsJson = False,
) -> None:
    """Say whether caches are fresh, and show each source and subscription, worst first."""
    api = Api()
    with working("Asking the relay"):
        summary = api.call("GET", "/status")
    if as_json:
        print_json(summary)
    else:
        _show_verdict(summary["verdict"])
        say(f"The relay at {api.url} is ", state(summary["state"]), f", with {count(summary['replicas'], 'replica')}.")
        say()
        _show_rows(summary["sources"], summary["subscriptions"])
    if check and summary["state"] != "ok":
        raise typer.Exit(1)


def _show_verdict(verdict: Json) -> None:
    color = "yellow" if verdict["notices"] and not verdict["reasons"] else state(verdict["level"])[1]
    say((f"{verdict['headline']}.", f"bold {color}"))
    for reason in verdict["reasons"]:
        name = f"{reason['about'].capitalize()} {reason['name']}" if reason["name"] else "The relay"
        say(f"{name} {reason['text']}", f": {reason['cause']}" if reason["cause"] else ".", indent=2)
    if more := verdict["reason_count"] - len(verdict["reasons"]):
        say(f"And {more:,} more.", indent=2)
    for notice in verdict["notices"]:
        say(f"{notice['about'].capitalize()} {notice['name']} {notice['text']}.", indent=2)


def _show_rows(sources: list[Json], subscriptions: Json) -> None:
    if sources:
        table(["Source", "State", "Fresh as of", ">Events read", ">Requests", "Baseline"], map(_row, sources))
    else:
        say("No sources. Add one to refetch.toml, and run `refetch reload`.")
    for source in sources:
        for remark in _remarks(source):
            say((f"{source['name']}: ", "bold"), remark, indent=2)
    say()
    show_health(subscriptions["worst"])
    if subscriptions["total"] > len(subscriptions["worst"]):
        states = ", ".join(f"{subscriptions[word]:,} {word}" for word in ("failing", "disabled", "paused", "active"))
        say(f"These are the worst of {subscriptions['total']:,}: {states}. `refetch subscriptions` lists them all.")


def _row(source: Json) -> list[Part]:
    baseline, taken = source["baseline"], "off"
    if baseline:
        taken = relative(baseline["taken_at"], "none yet") + (", stale" if baseline["stale"] else "")
        taken = "importing" if baseline["importing"] else taken
    fresh = relative(source["fresh_as_of"], "never")
    return [
        source["name"],
        condition(source),
        fresh,
        f"{source['events_read']:,}",
        f"{source['requests']:,}",
        taken,
    ]


def _remarks(source: Json) -> Iterator[Part]:
    baseline = source["baseline"] or {}
    if source["last_error"]:
        yield source["last_error"], "red"
    if until := source["waiting_until"]:
        yield f"a rate limit holds up polls until {until} ({relative(until)})", "yellow"
    if source["waited_seconds"] >= 1:
        yield f"rate limits have held up reading for {source['waited_seconds']:,.0f} s so far"
    if source["ignored_fields"]:
        yield f"these fields change on every read, and are ignored: {', '.join(source['ignored_fields'])}"
    for note in source["notes"]:
        yield note, "yellow"
    yield _last_check(source)
    total = baseline.get("total") or {}
    if total.get("last_error"):
        yield f"the total can't be read, so hard deletes wait for the next baseline: {total['last_error']}", "yellow"
    if total.get("fell_at"):
        yield f"the total fell {relative(total['fell_at'])}, and a baseline will find what has gone"
    if running := baseline.get("importing"):
        records, began = count(running["records"], "record"), relative(running["started_at"])
        yield f"a baseline import began {began}, and is {running['phase']}: {records} so far"
    if baseline.get("last_error"):
        yield f"the last baseline import failed: {baseline['last_error']}", "red"
    if source["drift"]:
        yield f"the last baseline found {count(source['drift'], 'change')} that the feed never showed"
    if missed := baseline.get("missed_edits"):
        examples = ", ".join(f"{one['type']} {one['id']}" for one in missed["examples"])
        found = f"{relative(missed['found_at'])}, a baseline found {count(missed['count'], 'edit')}"
        yield f"{found} that the feed should have shown, such as {examples}. {missed['likely_cause']}", "yellow"
    if (recovery := source["last_recovery"]) and recovery["reason"] != "source_started":
        what = "cursor expired" if recovery["reason"] == "cursor_expired" else f"resync ({recovery['reason']})"
        yield f"last {what} {relative(recovery['at'])}"


def _last_check(source: Json) -> str:
    if source["checked_at"]:
        return f"hard deletes and silent edits were last checked {relative(source['checked_at'])}"
    return "hard deletes and silent edits have never been checked, so only what the feed shows is announced"


def trace(
    source: Annotated[str, typer.Argument(help="The source's name.")],
    type: Annotated[str, typer.Argument(help="The resource's type, as callbacks name it.")],
    id: Annotated[str, typer.Argument(help="The resource's id, or else its key.")],
    as_json: AsJson = False,
) -> None:
    """Show when a resource last changed, and who has been told."""
    with working("Asking the relay"):
        api, path = Api(), f"/sources/{segment(source)}"
        answer = api.call("GET", f"{path}/trace", type=type, id=id)
        by_key = [] if answer["last_change"] else api.call("GET", f"{path}/resources", type=type, q=id)["data"]
        if len(by_key) == 1:
            answer = api.call("GET", f"{path}/trace", type=type, id=by_key[0]["id"])
    if as_json:
        print_json(answer)
        return
    told, change = answer["subscriptions"], answer["last_change"]
    name = (f"{type} {answer['id']}", "bold")
    if len(by_key) > 1:
        say(name, f" is the key of several resources. Trace one by its id: {', '.join(one['id'] for one in by_key)}.")
        return
    if change is None:
        say(name, f" has no change in the history kept for {source}. The type and the id or key must match exactly.")
        if (types := api.call("GET", f"{path}/resource-types")["data"]) and type not in types:
            say(f"The types in {source}: {', '.join(types)}.")
        return
    key, verb = f" (key {change['key']})" if change["key"] else "", "was deleted" if change["deleted"] else "changed"
    say(name, f"{key} {verb} {relative(change['at'])}.")
    times = {"read by the relay": change["at"], **change["times"]}
    table(["", ""], ([(label, "dim"), "-" if time is None else str(time)] for label, time in times.items()))
    say()
    if told:
        counts = (f"{number:,} {word.replace('_', ' ')}" for word, number in answer["counts"].items() if number)
        say(f"As of {answer['taken_at']}: {', '.join(counts)}.")
        table(["Subscription", "State", "Status", ""], map(_told_row, told))
    else:
        say("No subscription follows this source.")


def _told_row(one: Json) -> list[Part]:
    coming = ". A message that covers it is still to come" if one["due"] and one["status"] != "pending" else ""
    return [one["id"], state(one["state"]), state(one["status"]), _MEANINGS[one["status"]] + coming]
