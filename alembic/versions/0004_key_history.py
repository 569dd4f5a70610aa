"""A resource's earlier keys, and since when a stored refresh token has been out of use."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("outbox", sa.Column("key_history", sa.Text()))
    op.add_column("logins", sa.Column("unnamed_since", sa.Double()))
