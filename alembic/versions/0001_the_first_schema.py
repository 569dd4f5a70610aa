"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "attempts",
        sa.Column("subscription_id", KEY, autoincrement=False, nullable=False),
        sa.Column("slot", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("resources", sa.Integer(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("duration", sa.Double(), nullable=False),
        sa.Column("status", sa.Integer(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("reply", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("subscription_id", "slot", name=op.f("attempts_pkey")),
        sqlite_with_rowid=False,
    )
    op.create_index("attempts_at", "attempts", ["at"])

    op.create_table(
        "baseline_chunks",
        sa.Column("generation", KEY, autoincrement=False, nullable=False),
        sa.Column("name", KEY, autoincrement=False, nullable=False),
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("generation", "name", "number", name=op.f("baseline_chunks_pkey")),
    )
    op.create_table(
        "baselines",
        sa.Column("generation", KEY, autoincrement=False, nullable=False),
        sa.Column("source", KEY, nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("phase", sa.Text(), nullable=False),
        sa.Column("head", sa.BigInteger(), nullable=False),
        sa.Column("records", sa.BigInteger(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("read_at", sa.Double(), nullable=False),
        sa.Column("files", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("generation", name=op.f("baselines_pkey")),
    )
    op.create_table(
        "outbox",
        sa.Column("source", KEY, autoincrement=False, nullable=False),
        sa.Column("first_seq", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("feed_seq", sa.BigInteger(), nullable=False),
        sa.Column("type", KEY, nullable=False),
        sa.Column("id", KEY, nullable=False),
        sa.Column("key", sa.Text(), nullable=True),
        sa.Column("former_key", sa.Text(), nullable=True),
        sa.Column("deleted", sa.Boolean(), nullable=False),
        sa.Column("changed_at", sa.Double(), nullable=False),
        sa.Column("times", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("source", "first_seq", name=op.f("outbox_pkey")),
        sqlite_with_rowid=False,
    )
    op.create_index("outbox_resource", "outbox", ["source", "type", "id"], unique=True)
    op.create_index("outbox_seq", "outbox", ["source", "seq"])

    op.create_table(
        "progress",
        sa.Column("subscription_id", KEY, autoincrement=False, nullable=False),
        sa.Column("owner", KEY, nullable=True),
        sa.Column("fence", sa.BigInteger(), nullable=False),
        sa.Column("step", sa.BigInteger(), nullable=False),
        sa.Column("failures", sa.BigInteger(), nullable=False),
        sa.Column("attempts", sa.BigInteger(), nullable=False),
        sa.Column("delivered", sa.BigInteger(), nullable=False),
        sa.Column("mode", sa.Text(), nullable=False),
        sa.Column("positions", sa.Text(), nullable=False),
        sa.Column("retry_at", sa.Double(), nullable=False),
        sa.Column("test_due", sa.Boolean(), nullable=False),
        sa.Column("last_error", sa.Text(), nullable=True),
        sa.Column("message", sa.Text(), nullable=True),
        sa.Column("body", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("subscription_id", name=op.f("progress_pkey")),
    )
    op.create_table(
        "replicas",
        sa.Column("id", KEY, autoincrement=False, nullable=False),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.Column("identities", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("replicas_pkey")),
    )
    op.create_table(
        "seen",
        sa.Column("source", KEY, autoincrement=False, nullable=False),
        sa.Column("identity", KEY, autoincrement=False, nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=True),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("future", sa.Boolean(), nullable=False),
        sa.Column("window", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("source", "identity", name=op.f("seen_pkey")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "sources",
        sa.Column("name", KEY, autoincrement=False, nullable=False),
        sa.Column("owner", KEY, nullable=True),
        sa.Column("fence", sa.BigInteger(), nullable=False),
        sa.Column("identity", sa.Text(), nullable=False),
        sa.Column("configured", sa.Boolean(), nullable=False),
        sa.Column("window_used", sa.Boolean(), nullable=False),
        sa.Column("baseline_requested", sa.Boolean(), nullable=False),
        sa.Column("presentation", sa.JSON(), nullable=False),
        sa.Column("feed", sa.JSON(), nullable=False),
        sa.Column("head", sa.BigInteger(), nullable=False),
        sa.Column("ready_seq", sa.BigInteger(), nullable=False),
        sa.Column("fresh_seq", sa.BigInteger(), nullable=False),
        sa.Column("prior_seq", sa.BigInteger(), nullable=False),
        sa.Column("gap_seq", sa.BigInteger(), nullable=False),
        sa.Column("pruned_seq", sa.BigInteger(), nullable=False),
        sa.Column("baseline_seq", sa.BigInteger(), nullable=False),
        sa.Column("started_seq", sa.BigInteger(), nullable=False),
        sa.Column("gap_streak", sa.BigInteger(), nullable=False),
        sa.Column("window", sa.BigInteger(), nullable=False),
        sa.Column("events", sa.BigInteger(), nullable=False),
        sa.Column("poll_requests", sa.BigInteger(), nullable=False),
        sa.Column("floor", sa.BigInteger(), nullable=True),
        sa.Column("drift", sa.BigInteger(), nullable=True),
        sa.Column("changed_at", sa.Double(), nullable=False),
        sa.Column("pruned_at", sa.Double(), nullable=False),
        sa.Column("gap_at", sa.Double(), nullable=False),
        sa.Column("baseline_at", sa.Double(), nullable=False),
        sa.Column("held_since", sa.Double(), nullable=True),
        sa.Column("fresh_as_of", sa.Double(), nullable=True),
        sa.Column("prior_fresh_as_of", sa.Double(), nullable=True),
        sa.Column("recovery_at", sa.Double(), nullable=True),
        sa.Column("gap_reason", sa.Text(), nullable=True),
        sa.Column("held_gap", sa.Text(), nullable=True),
        sa.Column("last_error", sa.Text(), nullable=True),
        sa.Column("recovery_reason", sa.Text(), nullable=True),
        sa.Column("baseline", sa.Text(), nullable=True),
        sa.Column("baseline_error", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("name", name=op.f("sources_pkey")),
    )
    op.create_table(
        "subscriptions",
        sa.Column("id", KEY, autoincrement=False, nullable=False),
        sa.Column("declared", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("previous_secret_until", sa.Double(), nullable=False),
        sa.Column("secret", sa.Text(), nullable=False),
        sa.Column("previous_secret", sa.Text(), nullable=True),
        sa.Column("token_hash", sa.Text(), nullable=True),
        sa.Column("sources", sa.Text(), nullable=True),
        sa.Column("spec", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("subscriptions_pkey")),
    )
    op.create_index("subscriptions_token", "subscriptions", ["token_hash"], unique=True)

    op.create_table(
        "webhook_ids",
        sa.Column("source", KEY, autoincrement=False, nullable=False),
        sa.Column("id", KEY, autoincrement=False, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("source", "id", name=op.f("webhook_ids_pkey")),
    )
    op.create_index("webhook_ids_at", "webhook_ids", ["at"])
