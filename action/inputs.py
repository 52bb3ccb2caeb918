"""The Action's inputs and the runner's variables, checked at the edge."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from selfdebug.bot.errors import ConfigError, SelfdebugError
from selfdebug.bot.github.addresses import repo_name, roots
from selfdebug.bot.github.client import Json
from selfdebug.bot.redaction import secrets_in
from selfdebug.bot.settings import Settings
from selfdebug.bot.text import decode
from selfdebug.sandbox.contract import Isolation, Toolchain

MODES = ("all", "repair", "publish")
MAX_EVENT_BYTES = 25 * 2**20
"""GitHub sends no larger payload."""
_STANDS_FOR = {
    "github-token": "GITHUB_TOKEN",
    "api-key": "OPENAI_API_KEY",
    "model": "SELFDEBUG_MODEL",
    "base-url": "OPENAI_BASE_URL",
}


@dataclass(frozen=True)
class Inputs:
    given: Mapping[str, str] = field(repr=False)
    """The step's environment, in which action.yml puts `api-key` as INPUT_API_KEY."""

    @property
    def environ(self) -> dict[str, str]:
        """The job's variables, with an input in place of the one that it stands for."""
        environ = {k: v for k, v in self.given.items() if not k.startswith("INPUT_")}
        if not environ.get("SELFDEBUG_HOME"):
            environ["SELFDEBUG_HOME"] = str(Path(self._variable("RUNNER_TEMP"), "selfdebug/home"))
        return environ | {name: self._input(i) for i, name in _STANDS_FOR.items() if self._input(i)}

    @property
    def secrets(self) -> tuple[str, ...]:
        return secrets_in(self.given)

    @property
    def repo(self) -> str:
        return repo_name(self._variable("GITHUB_REPOSITORY"))

    @property
    def folder(self) -> Path:
        """Holds what is, or was, saved as the artifact."""
        return Path(self._variable("SELFDEBUG_FOLDER"))

    @property
    def workspace(self) -> Path:
        return Path(self._variable("GITHUB_WORKSPACE"))

    @property
    def event_name(self) -> str:
        return self._variable("GITHUB_EVENT_NAME")

    @property
    def job_url(self) -> str:
        run = self.given.get("GITHUB_RUN_ID", "")
        return run and f"{roots(self.given)[1]}/{self.repo}/actions/runs/{run}"

    def check_mode(self) -> None:
        """action.yml would take a mistyped mode for `all`, and push."""
        mode = self.given.get("INPUT_MODE", "")
        if mode.lower() not in ("", *MODES):
            raise ConfigError(f"the input mode is {mode[:40]!r}; give one of {', '.join(MODES)}")

    def payload(self) -> Json:
        path = Path(self._variable("GITHUB_EVENT_PATH"))
        remedy = "set GITHUB_EVENT_PATH to the JSON that GitHub sent"
        try:
            if path.stat().st_size > MAX_EVENT_BYTES:
                raise SelfdebugError(f"the event is larger than 25 MiB; {remedy}")
            payload = json.loads(decode(path.read_bytes()))
        except (OSError, ValueError, RecursionError) as error:
            raise SelfdebugError(f"cannot read the event ({error}); {remedy}") from error
        if not isinstance(payload, dict):
            raise SelfdebugError(f"the event is not a JSON object; {remedy}")
        return payload

    def settings(self, toolchain: Toolchain) -> Settings:
        sandbox = self._choice("sandbox", [isolation.value for isolation in Isolation])
        isolation = Isolation(sandbox or Isolation.AUTO)
        settings = Settings.from_environ(self.environ)
        return replace(settings, isolation=isolation, toolchain=toolchain)

    def overrides(self) -> dict[str, object]:
        rounds = self._input("rounds")
        if rounds and not re.fullmatch(r"0{0,9}([1-9][0-9]?|100)", rounds):
            raise ConfigError(f"the input rounds is {rounds[:40]!r}; give a number from 1 to 100")
        overrides = {
            "test": self._input("test") or None,
            "programmer": self._choice("programmer", ("auto", "model", "search")) or None,
            "rounds": int(rounds) if rounds else None,
        }
        return {key: value for key, value in overrides.items() if value is not None}

    def _input(self, name: str) -> str:
        return self.given.get(f"INPUT_{name.upper().replace('-', '_')}", "").strip()

    def _choice(self, name: str, allowed: Sequence[str]) -> str:
        value = self._input(name).lower()
        if value and value not in allowed:
            choices = ", ".join(allowed)
            raise ConfigError(f"the input {name} is {value[:40]!r}; give one of {choices}")
        return value

    def _variable(self, name: str) -> str:
        if not self.given.get(name):
            raise SelfdebugError(f"{name} is not set; run this as a step of a workflow")
        return self.given[name]
