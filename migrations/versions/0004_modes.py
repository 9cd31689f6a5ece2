"""Each person's mode."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column(
        "preferences", sa.Column("mode", sa.Text(), nullable=False, server_default="story")
    )


def downgrade() -> None:
    op.drop_column("preferences", "mode")
