"""Additions to a recipe that made it work here, kept for the next run."""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from selfdebug.bot.ci.failed_job import CIJob
from selfdebug.bot.config import Config
from selfdebug.bot.tree import SourceTree


@dataclass(frozen=True, kw_only=True)
class Amendment:
    """Values for the config's keys of the same names."""

    prepare: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)

    def on(self, config: Config) -> Config:
        """What the config says itself still holds."""
        keys: dict[str, object] = {"env": self.env | config.env} if self.env else {}
        if self.prepare:
            keys["prepare"] = tuple(dict.fromkeys(config.prepare + self.prepare))
        if self.setup and config.setup is None:
            keys["setup"] = self.setup
        return config.model_copy(update=keys)

    @property
    def as_config(self) -> str:
        return "\n".join(f"{key}: {json.dumps(v)}" for key, v in asdict(self).items() if v)


@dataclass(frozen=True)
class Memory:
    file: Path

    @classmethod
    def of(cls, home: Path, scope: str, job: CIJob | None, tree: SourceTree) -> "Memory":
        """It holds for one job of one repo, until a workflow changes."""
        workflows = sorted(path for path in tree.paths if path.startswith(".github/workflows/"))
        key = [scope, job and job.workflow, job and job.name, *map(tree.text, workflows)]
        digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()
        return cls(home / "amendments" / f"{digest[:32]}.json")

    def recall(self) -> Amendment:
        with suppress(OSError, ValueError, KeyError, TypeError):
            kept = json.loads(self.file.read_bytes())
            commands = {key: tuple(kept[key]) for key in ("prepare", "setup")}
            return Amendment(env=dict(kept["env"]), **commands)
        return Amendment()

    def keep(self, amendment: Amendment) -> None:
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self.file.write_text(json.dumps(asdict(amendment)))
