"""The App's credentials: those that set-up stored, under those of the environment."""

import re
from dataclasses import asdict, dataclass, field, fields, replace

from sqlalchemy import select

from selfdebug.bot.errors import ConfigError
from selfdebug.bot.server.database import Database, tables
from selfdebug.bot.server.github_app.keys import read_key
from selfdebug.bot.server.settings import ServerSettings

_SETTABLE = ("app_id", "private_key", "webhook_secret", "client_id", "client_secret")


@dataclass(frozen=True, kw_only=True)
class Credentials:
    app_id: str = ""
    private_key: str = field(default="", repr=False)
    webhook_secret: str = field(default="", repr=False)
    client_id: str = ""
    client_secret: str = field(default="", repr=False)


def read_credentials(settings: ServerSettings, database: Database) -> Credentials | None:
    given = {name: value for name in _SETTABLE if (value := getattr(settings, name))}
    stored = _stored(database)
    if stored and given.get("app_id", stored.app_id) != stored.app_id:
        stored = None
    if not (stored or given):
        return None
    found = replace(stored or Credentials(), **given)
    for name in ("app_id", "private_key"):
        if not getattr(found, name):
            raise ConfigError(
                f"SELFDEBUG_{name.upper()} is not set, though SELFDEBUG_{min(given).upper()} is; "
                "set both, or none of the App's variables to create an App"
            )
    if not re.fullmatch(r"[0-9]{1,19}|Iv[\w.]{1,60}", found.app_id, re.ASCII):
        raise ConfigError("SELFDEBUG_APP_ID is no App ID; copy the number from the App's settings")
    return replace(found, private_key=read_key(found.private_key))


def store_credentials(database: Database, credentials: Credentials) -> bool:
    """False if an App is stored already, which is never replaced."""
    table = tables.credentials
    insert = database.insert(table).values(asdict(credentials)).on_conflict_do_nothing()
    with database.write() as connection:
        return connection.execute(insert.returning(table.c.id)).first() is not None


def _stored(database: Database) -> Credentials | None:
    columns = (tables.credentials.c[each.name] for each in fields(Credentials))
    with database.read() as connection:
        row = connection.execute(select(*columns)).mappings().first()
    return Credentials(**row) if row else None
