"""A subscription's two rows, as the queries about many of them see them."""

from sqlalchemy import literal_column

from refetch.store.tables import progress, subscriptions

JOINED = subscriptions.join(progress, progress.c.subscription_id == subscriptions.c.id)
IS_AWAKE = progress.c.parked_until.is_(None)
# Nearly all may be parked, so this must never be a query's way in. No index can serve a sum.
IS_PARKED = (progress.c.parked_until + literal_column("0")).is_not(None)


def named_sources(column: str | None) -> list[str] | None:
    """Reads `subscriptions.sources`. None means all."""
    return None if column is None else column.split(",")
