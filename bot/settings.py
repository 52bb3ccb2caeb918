"""The operator's settings: what a repo's own config may not decide."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from selfdebug.bot.redaction import secrets_in
from selfdebug.sandbox.contract import Isolation, Toolchain


@dataclass(frozen=True, kw_only=True)
class Settings:
    home: Path
    """Holds stored runs and cached environments."""
    environ: Mapping[str, str] = field(repr=False)
    model: str = ""
    """Wins over the config's `model`."""
    base_url: str = ""
    api_key: str = field(default="", repr=False)
    agent: str = ""
    """A command to run as the user, in place of the programmer. Only `fix --agent` sets it."""
    isolation: Isolation = Isolation.AUTO
    toolchain: Toolchain = Toolchain.HOST
    index_credentials: bool = True
    """Whether installs may log in to the operator's package index."""

    @classmethod
    def from_environ(cls, environ: Mapping[str, str]) -> "Settings":
        return cls(
            home=data_folder(environ),
            environ=dict(environ),
            model=environ.get("SELFDEBUG_MODEL", "").strip(),
            base_url=environ.get("OPENAI_BASE_URL", "").strip(),
            api_key=environ.get("OPENAI_API_KEY", "").strip(),
        )

    @property
    def secrets(self) -> tuple[str, ...]:
        """Values that no prompt, patch or record may hold."""
        return (*secrets_in(self.environ), *secrets_in({"KEY": self.api_key}))

    def with_model(self, model: str | None, base_url: str | None) -> "Settings":
        return replace(self, model=model or self.model, base_url=base_url or self.base_url)


def data_folder(environ: Mapping[str, str]) -> Path:
    if chosen := environ.get("SELFDEBUG_HOME"):
        return Path(chosen).expanduser().absolute()
    home = Path(environ.get("HOME") or Path.home())
    if sys.platform == "darwin":
        return home / "Library" / "Application Support" / "selfdebug"
    return Path(environ.get("XDG_DATA_HOME") or home / ".local" / "share") / "selfdebug"
