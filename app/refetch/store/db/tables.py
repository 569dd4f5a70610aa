"""The schema. Times are seconds since the epoch. The columns are explained on the classes in `core`."""

import secrets
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    literal_column,
)
from sqlalchemy.types import TypeEngine

from refetch.core.source.state import DELETED, DELETING

metadata = MetaData(naming_convention={"pk": "%(table_name)s_pkey"})
# Identifiers are compared as bytes: faster than a locale, and ordered alike on both databases.
Key = Text().with_variant(Text(collation="C"), "postgresql")
FOREVER = 1e18  # Stands for infinity, which bulk parameters can't carry because they are JSON.
ColumnType = type[TypeEngine[Any]] | TypeEngine[Any]


def new_version() -> int:
    """A source row's version. It is random, so that it needs no lock, and no restore brings an old one back."""
    return secrets.randbits(63)


def _key(name: str, type: ColumnType = Key) -> Column[Any]:
    return Column(name, type, primary_key=True, autoincrement=False)


def _required(type: ColumnType, *names: str) -> list[Column[Any]]:
    return [Column(name, type, nullable=False) for name in names]


def _optional(type: ColumnType, *names: str) -> list[Column[Any]]:
    return [Column(name, type) for name in names]


replicas = Table(
    "replicas",
    metadata,
    _key("id"),
    *_required(Double, "seen_at"),  # by the database's clock
    *_required(JSON, "identities"),  # the source definitions that it can poll
    *_required(JSON, "audiences"),  # its streams' connected readers; see `StreamReaders`
    *_optional(JSON, "shortages"),  # the connections that it has run out of
)

sources = Table(
    "sources",
    metadata,
    _key("name"),
    *_optional(Key, "owner"),
    *_required(BigInteger, "fence"),
    *_required(Text, "identity"),
    *_required(Boolean, "configured", "round_used", "baseline_requested"),
    *_required(JSON, "presentation", "feed"),
    *_required(BigInteger, "head", "ready_seq", "fresh_seq", "prior_seq", "gap_seq", "pruned_seq", "baseline_seq"),
    *_required(BigInteger, "started_seq", "gap_streak", "round", "events", "poll_requests"),
    *_optional(BigInteger, "floor", "drift"),
    *_required(Double, "changed_at", "pruned_at", "gap_at", "baseline_at"),
    *_optional(Double, "held_since", "fresh_as_of", "prior_fresh_as_of", "recovery_at"),
    *_optional(Text, "gap_reason", "held_gap", "last_error", "recovery_reason", "baseline", "baseline_error"),
    *_required(Double, "fresh_interval", "waited", "baseline_pause"),
    *_required(BigInteger, "requests", "polls_answered"),
    *_required(JSON, "ignored", "notes"),
    *_optional(Text, "login"),
    *_optional(Double, "waiting_until"),
    *_optional(BigInteger, "baseline_refused", "total"),
    *_optional(JSON(none_as_null=True), "missed_edits"),
    *_optional(Double, "total_fell_at"),
    *_optional(Text, "total_error"),
    *_required(Double, "total_debt"),
    Column("version", BigInteger, nullable=False, onupdate=new_version),
)
IS_NOT_TOMBSTONE = sources.c.identity.not_in([literal_column(f"'{identity}'") for identity in (DELETING, DELETED)])

outbox = Table(
    "outbox",
    metadata,
    _key("source"),
    _key("first_seq", BigInteger),  # never changes, so a sweep that walks in this order ends and skips nothing
    *_required(BigInteger, "seq"),
    *_required(BigInteger, "feed_seq"),  # the last change that came from the upstream, or 0
    *_required(Key, "type", "id"),
    *_optional(Text, "key", "former_key"),
    *_required(Boolean, "deleted"),
    *_required(Double, "changed_at"),
    *_required(Text, "times"),
    *_optional(BigInteger, "content"),  # a digest of the record, minus 2**63 to fit a signed column
    *_optional(Text, "key_history"),
    Index("outbox_resource", "source", "type", "id", unique=True),
    Index("outbox_seq", "source", "seq"),
    sqlite_with_rowid=False,
)

seen = Table(  # what is remembered of feed records, for deduplication
    "seen",
    metadata,
    _key("source"),
    _key("identity"),
    *_optional(BigInteger, "time"),
    *_required(Text, "digest"),
    *_required(Boolean, "future"),
    *_required(BigInteger, "round"),
    sqlite_with_rowid=False,
)

listed_pages = Table(  # each page of a `list` source, as its last listing showed it
    "listed_pages",
    metadata,
    _key("source"),
    _key("number", Integer),
    *_required(LargeBinary, "content"),  # JSON
)

listed_resources = Table(  # what subscribers were last told of each resource of a `list` source
    "listed_resources",
    metadata,
    *map(_key, ("source", "type", "id")),
    *_required(Text, "entry"),  # JSON
    *_required(Integer, "page"),
    *_required(Double, "changed_at"),
    *_optional(BigInteger, "absent_from"),
    *_optional(Double, "absent_at"),
    Index("listed_resources_page", "source", "page", "type", "id"),
)

relations = Table(  # the other resources that a resource's record has named; see `StoredRelations`
    "relations",
    metadata,
    *map(_key, ("source", "type", "id")),
    *_required(Text, "named"),  # JSON
    *_optional(Text, "listed"),  # JSON
)

webhook_ids = Table(
    "webhook_ids",
    metadata,
    _key("source"),
    _key("id"),
    *_required(Double, "at"),
    Index("webhook_ids_at", "at"),
)

# One row for each refresh token that an environment variable has held. `verification_tokens.py` also keeps rows here.
logins = Table(
    "logins",
    metadata,
    _key("id"),
    # `ticket` numbers the claims on the row. `stored_ticket` is that of the last claim that stored tokens.
    *_required(BigInteger, "ticket", "stored_ticket"),
    *_optional(Double, "claimed_at"),  # by the database's clock
    *_optional(Text, "tokens", "encrypted"),  # see secrets.py
    *_optional(Double, "unnamed_since"),  # when a replica found that its config doesn't name it
)

subscriptions = Table(
    "subscriptions",
    metadata,
    _key("id"),
    *_required(Boolean, "declared"),
    *_required(Double, "created_at", "previous_secret_until"),
    *_required(Text, "secret"),
    *_optional(Text, "previous_secret", "token_hash"),
    *_optional(Text, "sources"),  # Copied from the spec, comma-separated, so that the status needn't read every filter.
    *_required(Double, "coalesce_seconds"),  # also copied from the spec
    *_required(JSON, "spec"),
    *_optional(Text, "encrypted"),  # see secrets.py
    *_required(Boolean, "paused_itself"),
    *_required(BigInteger, "widenings"),
    *_required(Boolean, "streamed"),  # also derived from the spec
    Index("subscriptions_token", "token_hash", unique=True),
    Index("subscriptions_declared", "declared"),
)

# This is separate from `subscriptions` because it is rewritten for every callback.
progress = Table(
    "progress",
    metadata,
    _key("subscription_id"),
    *_optional(Key, "owner"),
    *_required(BigInteger, "fence", "step", "failures", "attempts", "delivered"),
    *_required(Text, "mode", "positions"),
    *_required(Double, "retry_at"),
    *_required(Boolean, "test_due"),
    *_optional(Text, "last_error"),
    *_optional(Text, "message"),  # a JSON array of the messages in the window, or null if it is empty
    *_optional(LargeBinary, "body"),  # their bodies, one after another
    *_optional(Double, "parked_until"),  # null unless it is parked; see parking.py
    Index("progress_parked", "parked_until"),
)

# The filter index. A subscription's entries are written when it is first parked, and stay until it is edited.
interests = Table(
    "interests",
    metadata,
    *map(_key, ("field", "value", "source", "type", "subscription_id")),
    Index("interests_subscription", "subscription_id"),
    sqlite_with_rowid=False,
)

# Sums over the parked subscriptions that follow each source, so that the status needn't read them.
parked_counts = Table(
    "parked_counts",
    metadata,
    _key("scope"),
    *_required(BigInteger, "members", "delivered"),
)

# A ring buffer for each subscription: attempt n takes slot n modulo the number kept.
attempts = Table(
    "attempts",
    metadata,
    _key("subscription_id"),
    _key("slot", Integer),
    *_required(BigInteger, "number"),
    *_required(Text, "key", "type"),
    *_required(Integer, "resources"),
    *_required(Double, "at", "duration"),
    *_optional(Integer, "status"),
    *_optional(Text, "error"),
    *_required(Text, "reply"),
    Index("attempts_at", "at"),
    sqlite_with_rowid=False,
)

baselines = Table(
    "baselines",
    metadata,
    _key("generation"),
    *_required(Key, "source"),
    *_required(Text, "state", "phase"),
    *_required(BigInteger, "head", "records"),
    *_required(Double, "started_at", "read_at"),
    *_required(JSON, "files"),
    *_optional(JSON, "progress"),
)

baseline_chunks = Table(
    "baseline_chunks",
    metadata,
    _key("generation"),
    _key("name"),
    _key("number", Integer),
    *_required(LargeBinary, "data"),
)
