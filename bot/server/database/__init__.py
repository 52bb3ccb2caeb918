"""The app's database: SQLite or PostgreSQL, through SQLAlchemy Core."""

from selfdebug.bot.server.database.engine import Database, open_database

__all__ = ["Database", "open_database"]
