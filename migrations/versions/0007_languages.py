"""The language of a story and of a listed bag, and whether a person chose theirs."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    for table in ("stories", "bags"):
        op.add_column(table, sa.Column("language", sa.Text(), nullable=True))
    op.add_column(
        "user_languages",
        sa.Column("chosen", sa.Boolean(), nullable=False, server_default=sa.false()),
    )


def downgrade() -> None:
    op.drop_column("user_languages", "chosen")
    for table in ("stories", "bags"):
        op.drop_column(table, "language")
