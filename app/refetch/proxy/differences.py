"""The names of the fields in which two replies differ. They are logged, so they must hold none of the data."""

import re
from typing import Any

import orjson

from refetch.proxy.reply import Reply

STATUS, BODY = "(status)", "(body)"
# Any other key may be data, such as an id or an address in an object that is used as a map.
_FIELD_NAME = re.compile(r"[A-Za-z_@$][A-Za-z_:-]{0,39}[0-9]?")


def differing_fields(old: Reply, new: Reply) -> set[str]:
    """Paths such as `data[].author.name`. Where items or keys have come or gone, the path is that of their parent."""
    if old.status != new.status:
        return {STATUS}
    if old.body == new.body:
        return set()
    try:
        pairs: list[tuple[str, Any, Any]] = [("", orjson.loads(old.body), orjson.loads(new.body))]
    except orjson.JSONDecodeError:
        return {BODY}
    fields = set[str]()
    while pairs:
        path, before, after = pairs.pop()
        if type(before) is type(after) is dict and before.keys() == after.keys():
            for key in before:
                pairs.append((f"{path}.{key if _FIELD_NAME.fullmatch(key) else '*'}", before[key], after[key]))
        elif type(before) is type(after) is list and len(before) == len(after):
            pairs += ((f"{path}[]", *items) for items in zip(before, after, strict=True))
        elif type(before) is not type(after) or isinstance(before, dict | list) or before != after:
            fields.add(path.removeprefix(".") or BODY)
    return fields
