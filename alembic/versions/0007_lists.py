"""What `list` sources keep of their last listing, relations, watched totals, and the edits that a feed missed."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

Key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "listed_pages",
        sa.Column("source", Key, nullable=False),
        sa.Column("number", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("source", "number", name="listed_pages_pkey"),
    )
    op.create_table(
        "listed_resources",
        sa.Column("source", Key, nullable=False),
        sa.Column("type", Key, nullable=False),
        sa.Column("id", Key, nullable=False),
        sa.Column("entry", sa.Text(), nullable=False),
        sa.Column("page", sa.Integer(), nullable=False),
        sa.Column("changed_at", sa.Double(), nullable=False),
        sa.Column("absent_from", sa.BigInteger()),
        sa.Column("absent_at", sa.Double()),
        sa.PrimaryKeyConstraint("source", "type", "id", name="listed_resources_pkey"),
    )
    op.create_index("listed_resources_page", "listed_resources", ["source", "page", "type", "id"])
    op.create_table(
        "relations",
        sa.Column("source", Key, nullable=False),
        sa.Column("type", Key, nullable=False),
        sa.Column("id", Key, nullable=False),
        sa.Column("named", sa.Text(), nullable=False),
        sa.Column("listed", sa.Text()),
        sa.PrimaryKeyConstraint("source", "type", "id", name="relations_pkey"),
    )
    op.add_column("sources", sa.Column("missed_edits", sa.JSON()))
    op.add_column("sources", sa.Column("total", sa.BigInteger()))
    op.add_column("sources", sa.Column("total_fell_at", sa.Double()))
    op.add_column("sources", sa.Column("total_error", sa.Text()))
    op.add_column("sources", sa.Column("total_debt", sa.Double(), nullable=False, server_default="0"))
