"""What a story remembers, and what each of its turns was told."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for table in ("stories", "turns"):
        op.add_column(table, sa.Column("memory", sa.JSON(none_as_null=True), nullable=True))


def downgrade() -> None:
    for table in ("stories", "turns"):
        op.drop_column(table, "memory")
