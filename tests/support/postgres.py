"""A private PostgreSQL cluster on loopback."""

import itertools
import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg


def find_programs():
    """The folder of the server's programs, or None. Debian keeps them off the PATH."""
    on_path = shutil.which("initdb")
    found = (
        [Path(on_path).resolve()] if on_path else Path("/usr/lib/postgresql").glob("*/bin/initdb")
    )
    return max((path.parent for path in found), default=None)


class Postgres:
    def __init__(self, programs, fsync="off"):
        self._programs, self._fsync = programs, fsync
        self._password = secrets.token_hex(12)
        self._names = (f"test{number}" for number in itertools.count())
        # The server refuses to run as root.
        nobody = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        self._account = (
            {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []} if nobody else {}
        )

    def __enter__(self):
        # Not below pytest's own folder, which only its owner may enter.
        self._folder = Path(tempfile.mkdtemp(prefix="selfdebug-postgres-"))
        (self._folder / "password").write_text(self._password)
        if self._account:
            for path in (self._folder, self._folder / "password"):
                os.chown(path, self._account["user"], self._account["group"])
        self._run(
            "initdb", "--no-sync", "--no-locale", "--encoding=UTF8", "--username=selfdebug",
            "--auth=scram-sha-256", "--pwfile=password",
        )  # fmt: skip
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        # A killed server loses nothing without fsync; only a machine that loses power would.
        with (self._folder / "data/postgresql.conf").open("a") as config:
            config.write(
                f"port = {self.port}\nlisten_addresses = '127.0.0.1'\n"
                f"unix_socket_directories = ''\nfsync = {self._fsync}\nshared_buffers = 32MB\n"
            )
        self.start()
        return self

    def __exit__(self, *_):
        if self.is_running:
            self.crash()
        shutil.rmtree(self._folder)

    @property
    def is_running(self):
        return (self._folder / "data/postmaster.pid").exists()

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--timeout=300", "--log=log")

    def crash(self):
        """Stops at once, with no checkpoint, so that the next start has to recover."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def new_database(self):
        """The URL of an empty one."""
        name = next(self._names)
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, name):
        return f"postgresql://selfdebug:{self._password}@127.0.0.1:{self.port}/{name}"

    def _run(self, program, *arguments):
        done = subprocess.run(
            [self._programs / program, *arguments, "--pgdata=data"],
            cwd=self._folder,
            env={"PATH": os.defpath, "LC_ALL": "C"},
            capture_output=True,
            text=True,
            **self._account,
        )
        assert done.returncode == 0, done.stdout + done.stderr
