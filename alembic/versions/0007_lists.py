"""What `list` sources keep of their last listing."""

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
