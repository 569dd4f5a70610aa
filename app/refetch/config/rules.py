"""A `[sources.NAME.errors]` table: rules that recognise an upstream's errors. No rule can suppress an error."""

import re
from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, model_validator

from refetch.config.values import FieldPath
from refetch.core.fields import HeaderName, Model
from refetch.core.paths import getter, is_true


class Rule(Model):
    """Matches a reply that meets all of its conditions. Written as a table, or as "STATUS" or "STATUS CODE"."""

    status: int | None = Field(None, ge=200, le=599)
    code: str | None = None  # what `fields.error_code` finds
    when: FieldPath = ""  # a test on the body
    header: str | None = Field(None, pattern=r"^[A-Za-z0-9-]+: [!-~]+$")  # a name, and one of its values

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, rule: object) -> object:
        if isinstance(rule, dict):
            return rule
        if (parts := re.fullmatch(r"([245]\d\d)(?: (\S+))?", str(rule))) is None:
            raise ValueError('must be a status such as "410", a status and a code, or a table with `when`')
        return {"status": int(parts[1]), "code": parts[2]}

    @model_validator(mode="after")
    def _leaves_good_pages_alone(self) -> Self:
        if not (self.code or self.when or self.header) and (self.status or 200) < 400:
            raise ValueError("would match every good page. Add a `code`, or a test in `when`")
        return self

    def matches(self, status: int, headers: Mapping[str, str], code: object, body: Any) -> bool:
        if self.status not in (None, status) or self.code not in (None, str(code)):
            return False
        name, _, value = (self.header or "").partition(": ")
        has_header = not name or value in map(str.strip, headers.get(name, "").split(","))
        return has_header and (not self.when or is_true(getter(self.when)(body)))


class Errors(Model):
    throttled: list[Rule] = []  # wait, and ask again. 429 needs no rule
    wait_header: HeaderName = "Retry-After"  # the header that says how many seconds to wait
    cursor_expired: list[Rule] = []
    checkpoint_expired: list[Rule] = []
    checkpoint_invalid: list[Rule] = []
    page_too_large: list[Rule] = []  # a smaller page may work. This takes precedence over the three rules above
    failed: list[Rule] = []  # keep the position, and try again later
    cut_short: list[Rule] = []  # the records are good, but the upstream has left some out
