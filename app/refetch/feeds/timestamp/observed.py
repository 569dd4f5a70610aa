"""What a source's replies have shown about its upstream. No I/O and no clock."""

from pydantic import Field

from refetch.core.times import DAY
from refetch.feeds.stored import Stored

_QUIRK_SECONDS = 86400


class Quirks(Stored):
    """How the upstream pages and filters. These last for a day, and are learned again when they matter."""

    noted_from_at: float = 0.0  # when that day began
    filter_step: int = 1  # the filter rounds `since` to a multiple of this
    longest_page: int = 0  # the upstream may serve less than `page_size`. A page that is shorter still is the last
    hides_records: bool = False  # a short or empty page has had records behind it, as access rules can cause
    # The `page_size` at which a second page has had records. That proves that a query's results don't stop at one page.
    uncapped_page_size: int = 0
    shuffles_ties: bool = False  # records that share a time have come in changing order


class Observed(Stored):
    """Facts about the upstream's records, which hold until its records say otherwise."""

    ids_found: bool = False  # `fields.id` has worked, so a page with no ids doesn't mean that the setting is wrong
    working_time_path: str | None = None  # the same for `fields.updated_at`, which can change while a source runs
    filter_checked: bool = False  # the check that `since` is read as we mean it has run, and found no fault
    time_step: int = DAY  # the coarsest step that all its times fit, such as a second
    newest_time: int | None = None  # of all the records that have been read, leaving out those dated in the future
    newest_seen_at: float = 0.0  # the upstream's clock had reached `newest_time` by then
    past_end_refusal: str | None = None  # identifies the error that it gives for a page past the last
    ignored_fields: list[str] = []  # they change on every read, and so are no news
    quirks: Quirks = Field(default_factory=Quirks)

    def expire_quirks(self, now: float) -> None:
        if not 0 <= now - self.quirks.noted_from_at < _QUIRK_SECONDS:
            self.quirks = Quirks(noted_from_at=now)

    def notes(self) -> list[str]:
        """The quirks that cost requests or resyncs, for the source's status."""
        quirks = self.quirks
        texts = {
            "Records that share a time come in no fixed order. Have the API sort by id as well": quirks.shuffles_ties,
            "Pages can be short or empty though more follow. Set `fields.has_more`": quirks.hides_records,
            "The API's filter rounds the time that it is sent": quirks.filter_step > self.time_step,
        }
        return [text for text, applies in texts.items() if applies]
