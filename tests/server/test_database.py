import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import event, select
from sqlalchemy.exc import OperationalError

from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.server.database.engine import open_database
from selfdebug.bot.server.database.tables import metadata, sessions
from selfdebug.bot.server.jobs.queue import Queue
from selfdebug.bot.server.settings import ServerSettings


def test_many_may_start_at_once_and_the_migrations_give_the_tables(server_settings):
    def start(_):
        with open_database(server_settings) as database:
            Queue(server_settings, database)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(start, range(4)))

    def is_ours(item, name, kind, *_):
        return kind != "table" or name in metadata.tables

    with open_database(server_settings) as database, database.read() as connection:
        context = MigrationContext.configure(connection, opts={"include_object": is_ours})
        assert compare_metadata(context, metadata) == []


def test_times_keep_their_meaning(database):
    moment = datetime(2030, 1, 1, 1, tzinfo=timezone(timedelta(hours=5)))
    with database.write() as connection:
        connection.execute(sessions.insert(), {"id": "1", "login": "ann", "expires": moment})

        assert connection.scalar(select(sessions.c.expires)) == moment
        assert connection.scalar(select(database.clock)) == pytest.approx(time.time(), abs=600)


def test_a_newer_schema_is_refused(server_settings, database):
    with database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '999'")

    with pytest.raises(SelfdebugError, match="from a newer selfdebug"):
        open_database(server_settings)


def test_the_default_database_is_private():
    with open_database(ServerSettings.from_environ(os.environ)) as database:
        assert Path(database.engine.url.database).stat().st_mode & 0o077 == 0


def test_sqlite_lets_readers_work_beside_a_writer():
    with (
        open_database(ServerSettings.from_environ(os.environ)) as database,
        database.read() as read,
    ):
        assert read.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"


def test_on_sqlite_a_writer_waits_for_another_process_but_not_for_ever(monkeypatch):
    settings, refused = ServerSettings.from_environ(os.environ), threading.Event()

    def write():
        with database.write() as connection:
            return connection.exec_driver_sql("PRAGMA busy_timeout").scalar()

    with open_database(settings) as database, open_database(settings) as other:
        event.listen(database.engine, "handle_error", lambda _: refused.set())
        with ThreadPoolExecutor(1) as pool:
            with other.write():
                waiting = pool.submit(write)
                assert refused.wait(60)
            assert waiting.result() == 30_000

        monkeypatch.setattr("selfdebug.bot.server.database.engine.BUSY_SECONDS", 0)
        with other.write(), pytest.raises(OperationalError, match="locked"):
            write()


def test_a_database_that_cannot_be_opened_is_one_line_without_the_password(tmp_path):
    (tmp_path / "notes").write_text("These are no tables. " * 50)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for url in (
            f"postgresql://app:hunter2@127.0.0.1:{closed.getsockname()[1]}/app",
            "postgresql://app:hunter2@127.0.0.1:port/app",
            f"sqlite:///{tmp_path}/notes",
            f"sqlite:///{tmp_path}/notes/below",
        ):
            with pytest.raises(SelfdebugError, match=r"^.*SELFDEBUG_DATABASE_URL.*$") as caught:
                open_database(ServerSettings.from_environ({"SELFDEBUG_DATABASE_URL": url}))
            assert "hunter2" not in str(caught.value)
