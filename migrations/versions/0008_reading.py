"""What a player typed beside how it was read, a passage's brief, and players' characters."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_PASSAGES = ("turns", "turn_attempts")
_MESSAGES = ("turns", "replies")


def upgrade() -> None:
    for table in _PASSAGES:
        op.drop_column(table, "lead")  # a copy of the words that its passage starts with
        op.add_column(table, sa.Column("brief", sa.JSON(), nullable=True))
    for table in _MESSAGES:
        op.add_column(table, sa.Column("typed", sa.Text(), nullable=True))
        op.add_column(table, sa.Column("kind", sa.Text(), nullable=True))
    op.add_column("proposals", sa.Column("typed", sa.Text(), nullable=True))
    op.create_table(
        "characters",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("chat_id", sa.BigInteger(), nullable=False, index=True),
        sa.Column("thread_id", sa.BigInteger(), nullable=True),
        sa.Column("story_id", sa.Text(), sa.ForeignKey("stories.id", ondelete="CASCADE")),
        sa.Column("user_id", sa.BigInteger(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("description", sa.Text(), nullable=False),
    )


def downgrade() -> None:
    op.drop_table("characters")
    op.drop_column("proposals", "typed")
    for table in _MESSAGES:
        op.drop_column(table, "kind")
        op.drop_column(table, "typed")
    for table in _PASSAGES:
        op.drop_column(table, "brief")
        op.add_column(table, sa.Column("lead", sa.Text(), nullable=True))
