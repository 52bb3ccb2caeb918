"""The first schema."""

from alembic import op

from selfdebug.bot.server.database.tables import metadata

revision = "001"
down_revision = None


def upgrade() -> None:
    metadata.create_all(op.get_bind())
