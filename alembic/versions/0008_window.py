"""A subscription may have several stored messages, so `progress.message` holds a JSON array of them."""

from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.execute("UPDATE progress SET message = '[' || message || ']' WHERE message IS NOT NULL")
