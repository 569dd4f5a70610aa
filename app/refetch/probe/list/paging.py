"""Finding the way from one page to the next. A way counts only if it leads to the records that should come next."""

import re
from collections.abc import Iterator

from refetch.config.list import ListConfig
from refetch.core.links import links
from refetch.core.paths import getter
from refetch.probe import frameworks, guesses
from refetch.probe.list.asking import candidate_names, first_page, identities, is_understood, records_in, try_params
from refetch.probe.list.page_size import small_size
from refetch.probe.sample import Correction, Sample, holds
from refetch.upstream.reply import Reply

_PAGE_NAME, _OFFSET_NAME = r"^(current)?page(no|num|number|index)?$|^(p|pg)$", r"offset|skip|start|from|^first"
_PAST_THE_END = 1_000_000
_USUAL_DEFAULT_SIZES = (10, 12, 15, 20, 24, 25, 30, 40, 50, 60, 100, 200, 250, 500, 1000, 2000, 5000, 10000)


async def find_paging(sample: Sample[ListConfig], tune: bool) -> list[Reply]:
    """Returns the first page, as small as the upstream makes it, and the second if there is a way to one."""
    trial = await _Trial.begin(sample)
    config = sample.config
    if config.paging != "none" and await holds(trial.leads_on):
        sample.passed.append("The second page follows the first.")
    elif config.paging != "none" and trial.has_all_known and await holds(trial.ends_properly):
        sample.unproven.append("All records fit on one page, so the way to a second could only be partly tried.")
    elif correction := await _search(sample, trial):
        sample.error(f"The pages are reached by {_in_words(correction)}, which the settings don't say.", correction)
    else:
        _judge_lone_page(sample, trial)
    if tune and not sample.stuck:
        _find_end_marker(sample, trial.first)
        await _allow_for_a_missing_list(sample)
    return [trial.first, *filter(None, [trial.second])]


class _Trial:
    """Tries the sample's present settings against what is known of its first records."""

    def __init__(self, sample: Sample[ListConfig], first: Reply, size: int | None, is_in_fixed_order: bool) -> None:
        self._sample, self._size, self._is_in_fixed_order = sample, size, is_in_fixed_order
        self.first, self.ids = first, self._ids(first)
        self.second: Reply | None = None

    @classmethod
    async def begin(cls, sample: Sample[ListConfig]) -> "_Trial":
        size = small_size(sample) if sample.config.limit_param and len(sample.records) > 1 else None
        if size is None or (first := await try_params(sample, {}, size)) is None:
            size, first = None, await first_page(sample)
        ids = identities(sample, records_in(sample, first))
        return cls(sample, first, size, ids == identities(sample, sample.records)[: len(ids)])

    @property
    def has_all_known(self) -> bool:
        """Whether the first page holds as many records as the upstream has shown or counted."""
        return len(self.ids) >= max(len(self._sample.records), self.total)

    @property
    def total(self) -> int:
        totals = guesses.totals_in(self.first, len(self.ids))
        return self._sample.pages.total(self.first) or min(totals.values(), default=0)

    async def leads_on(self) -> bool:
        second = await self._second_page()
        if second is None or not (ids := self._ids(second)):
            return False
        if self._is_in_fixed_order:
            expected = identities(self._sample, self._sample.records)[len(self.ids) :]
            follows = ids[: len(expected)] == expected[: len(ids)] and set(ids).isdisjoint(self.ids)
        else:  # the proof of the whole listing will judge it
            follows = ids != self.ids and not await self._repeats_past_the_end()
        return follows and await self._accept(second)

    async def ends_properly(self) -> bool:
        """With one page of records, the way to the next page must give none, or the reply must say that it is last."""
        sample, config = self._sample, self._sample.config
        if config.numbered and not self.ids:
            return await is_understood(sample, config.paginator.param) and await self._starts_right()
        if (second := await self._second_page()) is None:
            return sample.pages.has_paging_fields(self.first) or config.paging in ("link", "header")
        is_empty = not (second.error or self._ids(second)) or (second.refused and config.numbered)
        return is_empty and await self._accept(second)

    async def _accept(self, second: Reply) -> bool:
        if starts_right := await self._starts_right():
            self.second = second
        return starts_right

    def _ids(self, reply: Reply) -> list[str]:
        return identities(self._sample, records_in(self._sample, reply))

    async def _second_page(self) -> Reply | None:
        config, pages = self._sample.config, self._sample.pages
        token = pages.next_page(self.first, None, len(self.ids), len(self.ids))[1]
        query = config.paginator.first_query(config.first_cursor)
        return None if token is None else await pages.get(query, token, self._size)

    async def _starts_right(self) -> bool:
        """Counting from the wrong number would skip the first page, or read it twice."""
        config = self._sample.config
        if not config.numbered:
            return True
        reply = await self._sample.pages.get(config.paginator.first_query(None), limit=self._size)
        ids = self._ids(reply)
        return not reply.error and (ids == self.ids if self._is_in_fixed_order else len(ids) == len(self.ids))

    async def _repeats_past_the_end(self) -> bool:
        """In no fixed order, an ignored number also gives other records. But it gives them however high it is."""
        config = self._sample.config
        return config.numbered and bool(self._ids(await self._sample.pages.get([], str(_PAST_THE_END), self._size)))


async def _search(sample: Sample[ListConfig], trial: _Trial) -> Correction:
    candidates = [one for one in _candidates(sample, trial.first) if sample.allows(one)]
    if trial.ids and (correction := await sample.first_that_works(candidates, trial.leads_on)):
        return correction
    if not trial.has_all_known:
        return {}
    # Paging by the last id always has a token, so it needs a field that says where the list ends.
    candidates = [
        one for one in candidates if "[-1]" not in one.get("fields.next_cursor", "") or _end_marker(trial.first)
    ]
    if not trial.ids:  # nothing shows the first page's number, except a 0 that the reply itself gives
        counts_from_0 = any(leaf == 0 and _is_page_number(path) for path, leaf in guesses.leaves(trial.first.json))
        first_page = 0 if counts_from_0 else 1
        candidates = [one for one in candidates if one.get("first_page", first_page) == first_page]
    if correction := await sample.first_that_works(candidates, trial.ends_properly):
        return correction
    correction = await _by_empty_field(sample, trial.first)
    return correction if sample.allows(correction) else {}


async def _by_empty_field(sample: Sample[ListConfig], page: Reply) -> Correction:
    """A null shows where the next page will be named. If that is misread, the relay fails, and misses nothing."""
    if link := guesses.empty_next_link(page.json):
        return {"paging": "url", "fields.next_url": link}
    empty = (path for path, leaf in guesses.leaves(page.json) if leaf in (None, ""))
    if (path := next((path for path in empty if guesses.leads_onward(path, "a token")), None)) is None:
        return {}
    correction = {"paging": "cursor", "fields.next_cursor": path}
    for name in _cursor_names(sample, guesses.last_key(path)) if sample.can_add_params else ():
        if await try_params(sample, {name: "not a cursor"}) is None:
            return correction | {"cursor_param": name}
    return correction


def _cursor_names(sample: Sample[ListConfig], field: str) -> list[str]:
    """The parameter may be named after the field that gives the cursor, as `page_token` after `next_page_token`."""
    own = [re.sub(r"(?i)^(x-)?next[_-]?(.)", lambda found: found[2].lower(), field), field]
    return list(dict.fromkeys([*candidate_names(sample, frameworks.names("cursor"), "cursor|token|after|next"), *own]))


def _is_page_number(path: str) -> bool:
    return guesses.is_named(guesses.last_key(path), rf"{_PAGE_NAME}|^number$")


def _candidates(sample: Sample[ListConfig], first: Reply) -> Iterator[Correction]:
    """The ways that the reply itself names come first."""
    config, headers = sample.config, first.response.headers
    onward = {path: leaf for path, leaf in guesses.leaves(first.json) if guesses.leads_onward(path, leaf)}

    def cursors(settings: Correction, name: str) -> Iterator[Correction]:
        yield settings
        yield from ({**settings, "cursor_param": one} for one in _cursor_names(sample, name) if sample.can_add_params)

    if "next" in links(headers):
        yield {"paging": "link"}
    for path in (path for path, leaf in onward.items() if guesses.is_link(leaf)):
        yield {"paging": "url", "fields.next_url": path}
    for path in guesses.links_by_relation(first.json):
        yield {"paging": "url", "fields.next_url": path}
    for path in (path for path, leaf in onward.items() if isinstance(leaf, str) and not guesses.is_link(leaf)):
        yield from cursors({"paging": "cursor", "fields.next_cursor": path}, guesses.last_key(path))
    for name, _ in filter(guesses.is_next_header, headers.items()):
        yield from cursors({"paging": "header", "next_header": name.title()}, name)
    if not sample.can_add_params:
        yield from ({"paging": "page"}, {"paging": "page", "first_page": 0}, {"paging": "offset"})
        return
    for page_param in candidate_names(sample, frameworks.names("page"), _PAGE_NAME):
        yield from ({"paging": "page", "page_param": page_param, "first_page": number} for number in (1, 0))
    for offset_param in candidate_names(sample, frameworks.names("offset"), _OFFSET_NAME):
        yield {"paging": "offset", "offset_param": offset_param}
    for path in (path for path, leaf in onward.items() if type(leaf) is int):
        yield from cursors({"paging": "cursor", "fields.next_cursor": path}, guesses.last_key(path))
    last_id = f"{config.fields.items} | [-1].{config.fields.id}"
    for cursor_param in [*frameworks.names("after_id"), "after"] if guesses.bare_name(config.fields.id) else ():
        yield {"paging": "cursor", "fields.next_cursor": last_id, "cursor_param": cursor_param}


def _in_words(correction: Correction) -> str:
    settings = ("fields.next_url", "next_header", "fields.next_cursor", "page_param", "offset_param")
    return next((f"`{correction[key]}`" for key in settings if key in correction), str(correction["paging"]))


def _judge_lone_page(sample: Sample[ListConfig], trial: _Trial) -> None:
    """No way to a second page works. The proof of the listing then compares the one page with any total."""
    config, count = sample.config, len(sample.records)
    is_limited = len(trial.ids) < count and config.paging == "none" and trial.total <= count
    if guesses.names_a_next_page(trial.first) or not (trial.has_all_known or is_limited):
        sample.show_keys_of.add("page")
        sample.error("There is a second page, but no known way of paging leads to it. Set `paging`, by the API's docs.")
    elif config.paging != "none":
        sample.warn("The upstream gives all its records at once, and has no known paging.", {"paging": "none"})
    elif sample.pages.total(trial.first) is not None or sample.pages.has_more(trial.first) is not None:
        sample.notes.append("No paging was found. If the collection outgrows its one page, the source fails.")
    elif config.limit_param or count in _USUAL_DEFAULT_SIZES or _looks_cut_short(sample.replies[0]):
        sample.doubt(
            "No paging was found, and the upstream gives no total, so it may have more records than its one page. "
            "Look in its docs, and set `paging` if it has any."
        )
    else:
        sample.notes.append("The upstream obeys none of the usual ways of paging, so its one reply is taken as whole.")


def _looks_cut_short(page: Reply) -> bool:
    return any(
        (leaf is True and guesses.is_named(path, r"truncated$"))
        or (leaf is False and guesses.is_named(path, r"\b(is)?last(page)?$"))
        or (type(leaf) is int and leaf > 1 and guesses.is_named(path, r"(pages|pagecount|lastpage)$"))
        for path, leaf in guesses.leaves(page.json)
    )


def _end_marker(page: Reply) -> str | None:
    flags = (path for path, leaf in guesses.leaves(page.json) if type(leaf) is bool)
    return next((path for path in flags if guesses.is_named(path, guesses.NEXT_PAGE)), None)


def _find_end_marker(sample: Sample[ListConfig], first: Reply) -> None:
    """A page that says that it is the last saves the request for an empty one, which some APIs refuse."""
    correction = {"fields.has_more": (path := _end_marker(first))}
    if path and sample.pages.has_more(first) is None and sample.allows(correction):
        sample.warn(f"`{path}` says whether another page follows.", correction)


async def _allow_for_a_missing_list(sample: Sample[ListConfig]) -> None:
    """Where there are no records, some APIs write null for the list, or leave it out."""
    config = sample.config
    if not config.numbered or "fields.items" in sample.fixed:
        return
    reply = await try_params(sample, {config.paginator.param: _PAST_THE_END})
    if reply is None or reply.empty or isinstance(getter(config.fields.items)(reply.json), list):
        return
    # A reply with keys of its own is an error message, which must not be read as an empty page.
    if not reply.json or (isinstance(reply.json, dict) and all(key in sample.replies[0].json for key in reply.json)):
        path = "data" if config.fields.items == guesses.DEFAULT_ITEMS and reply.json else config.fields.items
        sample.warn("A page with no records has no list.", {"fields.items": f"{path} || `[]`"})
