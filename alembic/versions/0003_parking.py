"""Parked subscriptions, the index of filters that unparks them, and a version on each source."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    # An earlier release would store changes without unparking anyone. With these names gone, it can store none.
    for table, old, new in (
        ("sources", "window", "round"),
        ("sources", "window_used", "round_used"),
        ("seen", "window", "round"),
    ):
        op.alter_column(table, old, new_column_name=new)
    op.add_column("sources", sa.Column("version", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("progress", sa.Column("parked_until", sa.Double()))
    op.create_index("progress_parked", "progress", ["parked_until"])
    op.create_index("subscriptions_declared", "subscriptions", ["declared"])
    columns = "field", "value", "source", "type", "subscription_id"
    op.create_table(
        "interests",
        *(sa.Column(name, KEY, nullable=False) for name in columns),
        sa.PrimaryKeyConstraint(*columns, name="interests_pkey"),
        sqlite_with_rowid=False,
    )
    op.create_index("interests_subscription", "interests", ["subscription_id"])
    op.create_table(
        "parked_counts",
        sa.Column("scope", KEY, nullable=False),
        sa.Column("members", sa.BigInteger(), nullable=False),
        sa.Column("delivered", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("scope", name="parked_counts_pkey"),
    )
