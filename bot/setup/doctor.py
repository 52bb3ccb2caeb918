"""Runs every check of the set-up, whatever became of the ones before."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from selfdebug.bot.config import Config
from selfdebug.bot.errors import ConfigError, SelfdebugError
from selfdebug.bot.github.client import Hub
from selfdebug.bot.inert import printable, single_line
from selfdebug.bot.redaction import redact, secrets_in
from selfdebug.bot.repair.local import locate
from selfdebug.bot.repair.snapshot import find_root
from selfdebug.bot.settings import Settings
from selfdebug.bot.setup import hosted, installed, machine
from selfdebug.bot.setup.checks import Finding, Part, attempt, from_fault, ok, warning
from selfdebug.bot.setup.recipe import check_recipe

Named = tuple[str, Finding]

_NO_REPO = warning("not checked", "mend `repo` first")
_NO_GITHUB = warning("not checked", "see `token`")


def examine(path: Path, settings: Settings) -> Iterator[Named]:
    """Each check's name and finding, as it is made, fit to show."""
    secrets = (*secrets_in(settings.environ), *secrets_in({"URL": settings.base_url}))

    def shown(text: str) -> str:
        return printable(single_line(redact(text, secrets), 600))

    for name, finding in _findings(path, settings):
        parts = tuple(Part(p.key, shown(p.value), shown(p.origin)) for p in finding.parts)
        detail, remedy, *gaps = map(shown, (finding.detail, finding.remedy, *finding.gaps))
        yield name, Finding(finding.status, detail, remedy, parts, tuple(gaps))


def _findings(path: Path, settings: Settings) -> Iterator[Named]:
    yield "git", attempt(machine.check_git)
    root, config = None, Config()
    try:
        root = find_root(path)
        with suppress(ConfigError):  # The config's own check tells of it.
            _, config = locate(path)
        yield "repo", ok(str(root))
    except (SelfdebugError, OSError) as error:
        yield "repo", from_fault(error)

    def in_repo(check: Callable[[Path], Finding]) -> Finding:
        return attempt(partial(check, root)) if root else _NO_REPO

    yield "engine", attempt(partial(machine.check_engine, config, settings))
    yield "config", in_repo(machine.check_config)
    yield "recipe", in_repo(partial(check_recipe, config=config, settings=settings))
    yield "model", attempt(partial(machine.check_model, config, settings))
    yield "workflow", in_repo(installed.check_workflow)
    yield from _on_github(root, settings)


def _on_github(root: Path | None, settings: Settings) -> Iterator[Named]:
    checks: dict[str, Callable[[hosted.Hosted], Finding]] = {
        "default branch": partial(installed.check_pushed, root or Path()),
        "archived": hosted.check_archived,
        "pull requests": hosted.check_pull_requests,
        "issues": hosted.check_issues,
        "signatures": hosted.check_signatures,
    }
    with ExitStack() as held:
        try:
            hub = held.enter_context(Hub.from_environ(settings.environ))
            repo = hosted.connect(hub, root, settings.environ) if root else _NO_REPO
        except Exception as error:
            repo = from_fault(error)
        if isinstance(repo, Finding):
            yield "token", repo
            yield from ((name, _NO_GITHUB) for name in checks)
            return
        for name, check in {"token": hosted.check_token, **checks}.items():
            yield name, attempt(partial(check, repo))
