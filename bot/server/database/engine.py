"""Opens the database and brings its schema up to date."""

import fcntl
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from enum import IntEnum
from pathlib import Path
from typing import Any, Self

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Engine,
    Float,
    Table,
    cast,
    create_engine,
    event,
    func,
    make_url,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError

from selfdebug.bot.errors import ConfigError, EnvironmentFault
from selfdebug.bot.sanitize import single_line
from selfdebug.bot.server.database.tables import pulls, runs
from selfdebug.bot.server.settings import ServerSettings

BUSY_SECONDS = 30
_LOOK_SECONDS = 0.002
_MIGRATING = threading.Lock()
"""Alembic keeps its context in a global."""
_JULIAN_1970, _DAY = 2440587.5, 86400
# A dead network must not hold a thread for ever.
_POSTGRES_OPTIONS = {
    "connect_timeout": 10,
    "keepalives_idle": 30,
    "tcp_user_timeout": 60_000,
}


class Lock(IntEnum):
    """Keys for `Database.lock`. A positive key is a repo's id."""

    SWEEPS = -1
    SPENDING = -2
    ADMISSION = -3
    MIGRATION = -0x5E1FDEB6


class Database:
    """Threads may share one. Open it after a fork, not before."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.is_sqlite = engine.dialect.name == "sqlite"
        # SQLite makes a waiting writer sleep and look again; a lock hands over at once.
        self._write_lock = threading.Lock() if self.is_sqlite else nullcontext()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.engine.dispose()

    def read(self) -> AbstractContextManager[Connection]:
        return self.engine.connect()

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """One transaction. On SQLite it is the only writer from its start."""
        with self._write_lock, self.engine.begin() as connection:
            if self.is_sqlite:
                _begin_writing(connection)
            yield connection

    def insert(self, table: Table) -> postgresql.Insert | sqlite.Insert:
        """An insert that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
        return sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)

    def lock(self, connection: Connection, key: int) -> None:
        """Within `write`: waits until no other transaction holds `key`."""
        if not self.is_sqlite:
            connection.execute(select(func.pg_advisory_xact_lock(key)))

    def overwrite(self, table: Table, change: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        """Changes every row of a small table, and leaves no old version in the table's files."""
        with self.write() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("PRAGMA secure_delete = ON")
            else:
                connection.exec_driver_sql(f"LOCK TABLE {table.name}")
            rows = [change(dict(row)) for row in connection.execute(table.select()).mappings()]
            # PostgreSQL keeps a row that is updated or deleted, until it needs the room.
            erase = "DELETE FROM" if self.is_sqlite else "TRUNCATE"
            connection.exec_driver_sql(f"{erase} {table.name}")
            for row in rows:
                connection.execute(table.insert(), row)
        if self.is_sqlite:
            with self.read() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    @property
    def clock(self) -> ColumnElement[float]:
        """The database's own time, in seconds since 1970."""
        if self.is_sqlite:
            return (func.julianday("now", type_=Float) - _JULIAN_1970) * _DAY
        return cast(func.extract("epoch", func.clock_timestamp()), Float)


def _begin_writing(connection: Connection) -> None:
    """SQLite's own wait sleeps up to 100 ms at a time, past the gaps that a busy writer leaves."""
    deadline = time.monotonic() + BUSY_SECONDS
    connection.exec_driver_sql("PRAGMA busy_timeout = 0")
    try:
        while True:
            try:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                return
            except OperationalError as error:
                is_busy = getattr(error.orig, "sqlite_errorname", "").startswith("SQLITE_BUSY")
                if not is_busy or time.monotonic() > deadline:
                    raise
            time.sleep(_LOOK_SECONDS)
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")


def open_database(settings: ServerSettings) -> Database:
    try:
        url = make_url(settings.database_url)
    except (ArgumentError, ValueError):
        raise ConfigError(
            "SELFDEBUG_DATABASE_URL is malformed; write postgresql://USER:PASSWORD@HOST/NAME"
        ) from None
    try:
        database = Database(_sqlite(url) if settings.on_sqlite else _postgres(url))
        with _MIGRATING:
            _migrate(database)
    except (DBAPIError, OSError) as error:
        cause = cause_of(error)
        raise EnvironmentFault(
            f"cannot open the database ({cause}); check that it runs, and SELFDEBUG_DATABASE_URL"
        ) from error
    return database


def cause_of(error: Exception) -> str:
    """The driver's own message, without the statement that SQLAlchemy adds."""
    return single_line(str(getattr(error, "orig", None) or error), 300)


def _sqlite(url: URL) -> Engine:
    path = Path(url.database or "")
    # It holds private code.
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        path.touch(mode=0o600)
    engine = create_engine(
        url, connect_args={"timeout": BUSY_SECONDS}, max_overflow=-1, hide_parameters=True
    )

    @event.listens_for(engine, "connect")
    def prepare(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA foreign_keys = ON")

    return engine


def _postgres(url: URL) -> Engine:
    options = {key: value for key, value in _POSTGRES_OPTIONS.items() if key not in url.query}
    engine = create_engine(url, connect_args=options, pool_pre_ping=True, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def prepare(connection: Any, _: object) -> None:
        # A frozen process must not keep its locks.
        connection.execute(f"SET idle_in_transaction_session_timeout = '{BUSY_SECONDS}s'")
        connection.commit()

    return engine


def _migrate(database: Database) -> None:
    if database.is_sqlite:
        # Of two processes that change the journal mode at once, one fails without waiting.
        with (
            Path(f"{database.engine.url.database}.lock").open("w") as file,
            database.read() as connection,
        ):
            fcntl.flock(file, fcntl.LOCK_EX)
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
    config = Config()
    folder = Path(__file__).with_name("migrations")
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    with database.write() as connection:
        database.lock(connection, Lock.MIGRATION)
        config.attributes["connection"] = connection
        try:
            command.upgrade(config, "head")
        except CommandError as error:
            raise EnvironmentFault(
                f"the database is from a newer selfdebug ({error}); upgrade this one"
            ) from error


def finished_runs(settings: ServerSettings) -> Iterator[tuple[str, str, str | None]]:
    """Each finished run's id, its record as JSON, and its pull request's state. Oldest first."""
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
