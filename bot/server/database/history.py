"""Reads every finished run, of all repos."""

from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import make_url, select

from selfdebug.bot.errors import ConfigError
from selfdebug.bot.server.database.engine import open_database
from selfdebug.bot.server.database.tables import pulls, runs
from selfdebug.bot.server.settings import ServerSettings


def finished_runs(settings: ServerSettings) -> Iterator[tuple[str, str, str | None]]:
    """Each one's id, its record as JSON, and its pull request's fate. Oldest first."""
    # Opening it would make an empty one.
    if (
        settings.on_sqlite
        and not Path(file := make_url(settings.database_url).database or "").exists()
    ):
        raise ConfigError(
            f"the app has no database at {file}; set its SELFDEBUG_HOME or SELFDEBUG_DATABASE_URL"
        )
    # By address, as a revised pull request has had several runs.
    its_pull = (pulls.c.repo_id == runs.c.repo_id) & (pulls.c.url == runs.c.pull_request)
    query = select(runs.c.id, pulls.c.fate).where(runs.c.outcome != "")
    query = query.outerjoin_from(runs, pulls, its_pull & (runs.c.pull_request != ""))
    with open_database(settings) as database:
        with database.read() as connection:
            found = connection.execute(query.order_by(runs.c.started, runs.c.id)).all()
        # Records are large, and the app is at work: one short read for each.
        for run_id, fate in found:
            with database.read() as connection:
                record = connection.scalar(select(runs.c.record).where(runs.c.id == run_id))
            if record:
                yield run_id, record, fate
