"""The webhook app's settings. Each is an environment variable."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import ValidationError

from selfdebug.bot.config import Config, Prices
from selfdebug.bot.errors import ConfigError
from selfdebug.bot.programmers.model.prices import listed_prices
from selfdebug.bot.redaction import secrets_in
from selfdebug.bot.settings import Settings
from selfdebug.sandbox.contract import IMAGES_VARIABLE, Isolation, SandboxError, Toolchain
from selfdebug.sandbox.install.policy import HOSTS_VARIABLE, listed_hosts

DEFAULTS: Mapping[str, float | None] = {
    "budget.tokens": 3_000_000,
    "budget.dollars": None,
    "budget.minutes": 60,
    "budget.search_seconds": 600,
    "daily.repairs": 50,
    "daily.dollars": None,
    "rounds": 20,
    "candidates": 4,
    "context_tokens": 64_000,
    "reply_tokens": 32_000,
    "limits.memory_mb": 4096,
    "limits.processes": 4096,
    "limits.output_mb": 256,
    "limits.test_seconds": 1200,
    "limits.command_seconds": 3600,
    "limits.service_seconds": 600,
}
"""By config key. Dollars have no default, as they mean nothing without the operator's prices."""
VARIABLES = {key: f"SELFDEBUG_MAX_{key.replace('.', '_').upper()}" for key in DEFAULTS} | {
    "daily.tokens": "SELFDEBUG_REPO_DAILY_TOKENS"
}
_MODEL_KEYS = {"model": "prices", "stronger_model": "stronger_prices"}


@dataclass(frozen=True)
class Ceilings:
    """The operator's bounds on a repo's config: the most that it may ask for, and the models."""

    most: Mapping[str, float] = field(default_factory=dict)
    """By config key."""
    models: Mapping[str, Prices | None] = field(default_factory=dict)
    """The only ones that may be called, each with its prices if they are known."""
    first_model: str = ""
    """Takes the place of the config's `model`."""
    request_fields: frozenset[str] = frozenset()
    """What a config's `request` may set. Any other field may choose a dearer model or service."""

    def apply(self, config: Config) -> tuple[Config, str]:
        """The config that runs, and what to tell a repo that asked for more; else empty."""
        changes, notes = self._models(config)
        changes["request"] = {k: v for k, v in config.request.items() if k in self.request_fields}
        if changes["request"] != config.request:
            notes.append("request keeps only the fields in SELFDEBUG_REQUEST_FIELDS")
        sections: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for key, most in self.most.items():
            asked = attrgetter(key)(config)
            if key == "reply_tokens":
                asked = asked or min(config.context_tokens, self.most["context_tokens"]) // 2
            if key.endswith(".dollars") and "prices" not in changes:
                continue  # No model will be called.
            if asked is not None and asked <= most:
                continue
            section, _, name = key.rpartition(".")
            (sections[section] if section else changes)[name] = most
            if name in (getattr(config, section) if section else config).model_fields_set:
                notes.append(f"{key} is lowered to {most:,.15g} ({VARIABLES[key]})")
        for section, values in sections.items():
            changes[section] = getattr(config, section).model_copy(update=values)
        told = f"The app's operator limits this repo's config: {'; '.join(notes)}." if notes else ""
        return config.model_copy(update=changes), told

    def _models(self, config: Config) -> tuple[dict[str, Any], list[str]]:
        changes: dict[str, Any] = {}
        notes: list[str] = []
        for key, prices_key in _MODEL_KEYS.items():
            asked, stated = getattr(config, key), getattr(config, prices_key)
            used = asked if asked in self.models else ""
            if key == "model" and self.first_model:
                used = self.first_model
                if asked not in ("", used):
                    notes.append(f"model is replaced by {used} (SELFDEBUG_MODEL)")
            elif asked != used:
                notes.append(f"{key} is ignored, as it is not in SELFDEBUG_MODELS")
            changes[key] = used
            # Also in place of higher ones, by which one repo could use up the dollars of all.
            if prices := self.models.get(used):
                changes[prices_key] = prices
                if stated not in (None, prices):
                    notes.append(f"{prices_key} are replaced by those in SELFDEBUG_MODELS")
        return changes, notes


NIGHTLY = "17 3 * * *"
_POSTGRES = ("postgres", "postgresql", "postgresql+psycopg")
_WEB_ONLY = ("SELFDEBUG_WEBHOOK_SECRET", "SELFDEBUG_CLIENT_SECRET")
_WEB_NEEDS = re.compile(r"SELFDEBUG_.*|PG[A-Z]+|(?i:(https?|all)_proxy)")
_OWNER = re.compile(r"\*|[a-z0-9][a-z0-9_-]{0,99}")


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    core: Settings
    """What a repair is given: the home folder, the model, the sandbox."""
    database_url: str = field(repr=False)
    """In SQLAlchemy's spelling."""
    webhook_secret: str = field(default="", repr=False)
    app_id: str = ""
    private_key: str = field(default="", repr=False)
    """As given: PEM text, or a file's path."""
    client_id: str = ""
    client_secret: str = field(default="", repr=False)
    encryption_key: str = field(default="", repr=False)
    encryption_key_file: Path | None = None
    """Holds the key, unless that is given."""
    is_worker: bool = False
    """A worker never reads the webhook's or the login's secret."""
    public_url: str = ""
    """Where GitHub and browsers reach the app, with no slash at the end."""
    owners: frozenset[str] = frozenset()
    """Accounts to serve, in lower case. Empty means the App's own, and `*` anyone's."""
    jobs: int = 2
    """Repairs that one worker runs at once."""
    sweep_schedule: str = NIGHTLY
    daily_tokens: int = 30_000_000
    """For all repos together; 0 is no cap."""
    repo_daily_tokens: int = 10_000_000
    """For one repo, whatever its own config says; 0 is no cap."""
    daily_dollars: float = 0
    """For all repos together, at the operator's prices; 0 is no cap."""
    ceilings: Ceilings = field(default_factory=Ceilings)
    takeover_seconds: int = 60
    """A worker that is silent for this long loses its jobs."""
    retention_days: int = 90

    @classmethod
    def from_environ(cls, environ: Mapping[str, str]) -> "ServerSettings":
        def text(name: str, default: str = "") -> str:
            return environ.get(f"SELFDEBUG_{name}", default).strip()

        def number(name: str, default: int, least: int = 1) -> int:
            given = text(name).replace("_", "").replace(",", "") or str(default)
            if not re.fullmatch("[0-9]{1,15}", given) or int(given) < least:
                raise ConfigError(
                    f"SELFDEBUG_{name} is {text(name)[:40]!r}; give a whole number from {least} up"
                )
            return int(given)

        # The sandbox enforces each list whenever its variable is set, even to nothing.
        lists = {HOSTS_VARIABLE: _hosts(text("PACKAGE_HOSTS")), IMAGES_VARIABLE: text("IMAGES")}
        core = Settings.from_environ({**environ, **lists})
        database_url = _database_url(text("DATABASE_URL"), core.home)
        repo_tokens = number("REPO_DAILY_TOKENS", cls.repo_daily_tokens, least=0)
        most = _read_limits(environ) | ({"daily.tokens": repo_tokens} if repo_tokens else {})
        models = ({core.model: None} if core.model else {}) | _models(text("MODELS"))
        models = {name: own or listed_prices(name, core.base_url) for name, own in models.items()}
        fields = frozenset(text("REQUEST_FIELDS").replace(",", " ").split())
        dollars = _amount(environ, "SELFDEBUG_DAILY_DOLLARS")
        unpriced = [name for name, prices in models.items() if prices is None]
        if unpriced and (dollars or "budget.dollars" in most or "daily.dollars" in most):
            raise ConfigError(
                f"SELFDEBUG_MODELS has no prices for {unpriced[0][:60]}, which a cap in dollars "
                "needs; write NAME=INPUT/OUTPUT, in dollars for a million tokens"
            )
        return cls(
            core=replace(core, isolation=_isolation(text("SANDBOX")), toolchain=Toolchain.IMAGE),
            database_url=database_url,
            webhook_secret=text("WEBHOOK_SECRET"),
            app_id=text("APP_ID"),
            private_key=text("PRIVATE_KEY"),
            client_id=text("CLIENT_ID"),
            client_secret=text("CLIENT_SECRET"),
            encryption_key=text("ENCRYPTION_KEY"),
            encryption_key_file=_key_file(text("ENCRYPTION_KEY_FILE"), database_url),
            public_url=_public_url(text("PUBLIC_URL")),
            owners=_owners(text("OWNERS")),
            jobs=number("JOBS", cls.jobs),
            sweep_schedule=_schedule(text("SWEEP_SCHEDULE", NIGHTLY)),
            daily_tokens=number("DAILY_TOKENS", cls.daily_tokens, least=0),
            repo_daily_tokens=repo_tokens,
            daily_dollars=dollars or 0,
            ceilings=Ceilings(most, models, core.model, fields),
            takeover_seconds=number("TAKEOVER_SECONDS", cls.takeover_seconds, least=2),
            retention_days=number("RETENTION_DAYS", cls.retention_days),
        )

    @property
    def home(self) -> Path:
        return self.core.home

    @property
    def environ(self) -> Mapping[str, str]:
        return self.core.environ

    @property
    def on_sqlite(self) -> bool:
        return self.database_url.startswith("sqlite")

    def allows(self, owner: str, app_owner: str) -> bool:
        allowed = self.owners or {app_owner.lower()}
        return bool(owner) and ("*" in allowed or owner.lower() in allowed)

    def job_url(self, job_id: str) -> str:
        return f"{self.public_url}/jobs/{job_id}" if self.public_url else ""


def web_environ(environ: Mapping[str, str]) -> dict[str, str]:
    """Without the model's key, indexes' logins or any other secret that only a repair needs."""
    return {
        name: value
        for name, value in environ.items()
        if _WEB_NEEDS.fullmatch(name)
        or not (name.startswith("OPENAI_") or secrets_in({name: value}))
    }


def worker_environ(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if name not in _WEB_ONLY}


def _amount(environ: Mapping[str, str], name: str) -> float | None:
    given = environ.get(name, "").strip()
    if not given:
        return None
    # A comma only separates thousands: 2,5 must not become 25.
    if not re.fullmatch(r"([0-9]{1,15}|[0-9]{1,3}([,_][0-9]{3}){1,4})(\.[0-9]{1,9})?", given):
        raise ConfigError(f"{name} is {given[:40]!r}; give a plain number")
    return float(given.replace(",", ""))


def _read_limits(environ: Mapping[str, str]) -> dict[str, float]:
    for name in environ:
        if name.startswith("SELFDEBUG_MAX_") and name not in VARIABLES.values():
            raise ConfigError(f"{name[:60]} is not a setting; docs/app.md lists the limits")
    most = {key: value for key, value in DEFAULTS.items() if value}
    for key in DEFAULTS:
        if (given := _amount(environ, VARIABLES[key])) is not None:
            most[key] = int(given) if given.is_integer() else given
            section, _, name = key.rpartition(".")
            value = {section: {name: most[key]}} if section else {name: most[key]}
            try:  # It takes the place of a repo's value, so it must be a valid one.
                Config.model_validate(value)
            except ValidationError as invalid:
                why = invalid.errors()[0]["msg"].removeprefix("Input ")
                raise ConfigError(f"{VARIABLES[key]} {why}; correct it") from None
    return most


def _models(given: str) -> dict[str, Prices | None]:
    models: dict[str, Prices | None] = {}
    price = r"([0-9]{1,6}(?:\.[0-9]{1,9})?)"
    for entry in re.sub(r"\s*([=/])\s*", r"\1", given).replace(",", " ").split():
        found = re.fullmatch(rf"([^=]+)(?:={price}/{price})?", entry)
        if found is None:
            raise ConfigError(
                f"SELFDEBUG_MODELS holds {entry[:40]!r}; list NAME or NAME=INPUT/OUTPUT, "
                "such as small=0.15/0.60, with commas between"
            )
        name, prompt, completion = found.groups()
        models[name] = Prices(input=float(prompt), output=float(completion)) if prompt else None
    return models


def _key_file(given: str, database_url: str) -> Path | None:
    """PostgreSQL has no default: a folder that we chose might not last, or reach the workers."""
    if given:
        return Path(given).expanduser().absolute()
    on_sqlite = database_url.startswith("sqlite")
    return Path(database_url.removeprefix("sqlite:///") + ".key") if on_sqlite else None


def _isolation(given: str) -> Isolation:
    name = given.lower() or Isolation.AUTO
    if name == Isolation.NONE:
        raise ConfigError(
            "SELFDEBUG_SANDBOX is none, which would let any repo's code read the App's key; "
            "use docker or bubblewrap"
        )
    if name not in tuple(Isolation):
        raise ConfigError(f"SELFDEBUG_SANDBOX is {given[:40]!r}; use auto, docker or bubblewrap")
    return Isolation(name)


def _schedule(given: str) -> str:
    # Imported here, as `selfdebug --help` loads this module. It is what the job engine asks.
    from croniter import croniter  # type: ignore[import-untyped]

    line = " ".join(given.split())
    if line and not croniter.is_valid(line, second_at_beginning=True):
        raise ConfigError(
            f"SELFDEBUG_SWEEP_SCHEDULE is {line[:40]!r}; "
            f"give a cron line such as {NIGHTLY!r}, or leave it empty"
        )
    return line


def _hosts(given: str) -> str:
    try:
        listed_hosts(given)
    except SandboxError as error:
        raise ConfigError(str(error)) from None
    return given


def _database_url(given: str, home: Path) -> str:
    scheme, separator, rest = given.partition("://")
    if not given:
        return f"sqlite:///{home / 'server.sqlite'}"
    if separator and scheme.lower() in _POSTGRES:
        return f"postgresql+psycopg://{rest}"
    if scheme.lower() == "sqlite" and rest.startswith("/") and rest[1:] not in ("", ":memory:"):
        return f"sqlite:///{Path(rest[1:]).expanduser().absolute()}"
    # The value is not quoted, as it may hold a password.
    raise ConfigError(
        "SELFDEBUG_DATABASE_URL names neither PostgreSQL nor an SQLite file; "
        "write postgresql://USER:PASSWORD@HOST/NAME or sqlite:///PATH"
    )


def _public_url(given: str) -> str:
    try:
        parts = urlsplit(given)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        usable = usable and not (parts.query or parts.fragment or parts.username)
    except ValueError:
        usable = False
    if given and not (usable and re.fullmatch("[!-~]+", given)):
        raise ConfigError("SELFDEBUG_PUBLIC_URL is not a plain address; write it as https://HOST")
    return given.rstrip("/")


def _owners(given: str) -> frozenset[str]:
    names = frozenset(name.removeprefix("@") for name in given.lower().replace(",", " ").split())
    for name in sorted(names):
        if not _OWNER.fullmatch(name):
            raise ConfigError(
                f"SELFDEBUG_OWNERS holds {name[:40]!r}; list account names, with commas between"
            )
    return names
