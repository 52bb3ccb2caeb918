"""Writes a repo's workflow and config from what the repo has."""

import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from urllib.parse import unquote, urlsplit

import yaml

from selfdebug.bot.ci.workflows.document import read_file
from selfdebug.bot.config import CONFIG_PATHS, Config
from selfdebug.bot.errors import ConfigError
from selfdebug.bot.git import Git
from selfdebug.bot.github.addresses import origin_of, parse_remote, roots
from selfdebug.bot.github.publish import ACTIONS_SETTING
from selfdebug.bot.github.workflow import (
    DEFAULT_ACTION,
    for_enterprise_server,
    is_placeholder,
    render_workflow,
)
from selfdebug.bot.repair.monorepo import projects_in
from selfdebug.bot.repair.workspace import locate
from selfdebug.bot.setup.workflows import Workflows, read_workflows
from selfdebug.bot.snapshot import find_root
from selfdebug.bot.text import decode
from selfdebug.sandbox.contract import SandboxError
from selfdebug.sandbox.languages.contract import Guess
from selfdebug.sandbox.languages.registry import guess_recipe

# Where this copy of selfdebug came from, as the `uses:` value of its Action.

_ARCHIVE = re.compile(
    r"https://github\.com/([\w.-]+/[\w.-]+)/archive/(?:refs/(?:heads|tags)/)?([\w./+-]+)"
    r"\.(?:zip|tar\.gz)",
    re.ASCII,
)


@dataclass(frozen=True)
class Origin:
    action: str
    doubt: str = ""
    """What a person must do before GitHub can run it."""


UNKNOWN = Origin(DEFAULT_ACTION)


def own_origin() -> Origin:
    try:
        return origin_from(distribution("selfdebug").read_text("direct_url.json") or "")
    except PackageNotFoundError:
        return UNKNOWN


def origin_from(direct_url: str) -> Origin:
    """`direct_url` is the installer's note of the URL or folder that it installed from."""
    try:
        note = json.loads(direct_url)
        url, commit = str(note["url"]), note.get("vcs_info", {}).get("commit_id")
    except (ValueError, LookupError, TypeError, AttributeError):
        return UNKNOWN
    if archive := _ARCHIVE.fullmatch(url):
        return Origin(f"{archive[1]}@{archive[2]}")
    if url.startswith("file:"):
        return _of_clone(Path(unquote(urlsplit(url).path)), commit or "HEAD")
    repo = _on_github(url)
    return Origin(f"{repo}@{commit}") if repo and commit else UNKNOWN


def _of_clone(folder: Path, revision: str) -> Origin:
    # A plain folder may lie inside some other project's clone.
    if not (folder / ".git").exists():
        return UNKNOWN
    git = Git(folder)
    commit = git.maybe("rev-parse", "--verify", "--quiet", "--end-of-options", revision)
    remotes = sorted(git.maybe("remote").split(), key=lambda remote: remote != "origin")
    repos = {remote: _on_github(git.maybe("config", f"remote.{remote}.url")) for remote in remotes}
    repos = {remote: repo for remote, repo in repos.items() if repo}
    if not (commit and repos):
        return UNKNOWN
    for remote, repo in repos.items():
        if git.maybe("for-each-ref", "--count=1", f"--contains={commit}", f"refs/remotes/{remote}"):
            return Origin(f"{repo}@{commit}")
    repo = next(iter(repos.values()))
    return Origin(
        f"{repo}@{commit}", f"Push {commit[:7]} to {repo}: the workflow runs that commit."
    )


def _on_github(url: str) -> str:
    address = parse_remote(url)
    return address.repo if address and address.host == "github.com" else ""


# The config file that a repo starts with.
#
# Guesses are comments: once set, `test` would win over the command that CI's log shows, and
# `setup` would no longer follow the repo's dependencies.

MAX_SETUP_CHARACTERS = 400

_HEAD = """\
# Settings for selfdebug. Every key is optional; its docs/configuration.md lists them all.
"""
_GUESSED = """
# Worked out from this repo's files, and again on every run. What your CI workflow says
# comes first (see `selfdebug doctor`). A key that you set here wins over both.
"""
_NOT_GUESSED = """
# No tests were found. Say how to install the repo and run its tests, as in:
"""
_SHORTENED = "# (The guess also pins the versions in the lock file.)\n"
_EXAMPLE = {"setup": ["pip install -e . pytest"], "test": "python -m pytest"}


def starter_config(guessed: str, directory: str, schema_url: str) -> str:
    text = f"# yaml-language-server: $schema={schema_url}\n" if schema_url else ""
    text += _HEAD
    if directory:  # No later run could guess which of a repo's projects was meant.
        text += "\n" + _dump({"directory": directory})
    text += guessed or _NOT_GUESSED + _commented(_EXAMPLE)
    defaults = Config()
    return (
        text
        + "\n# Limits on spending, at their defaults.\n"
        + _commented(
            {
                "rounds": defaults.rounds,
                "budget": {"tokens": defaults.budget.tokens},
                "daily": {"repairs": defaults.daily.repairs},
            }
        )
    )


def _guessed(guess: Guess) -> str:
    recipe, remark = guess.recipe, ""
    setup = recipe.setup or ()
    if len(line := "".join(setup)) > MAX_SETUP_CHARACTERS and "--constraint /dev/stdin" in line:
        setup, remark = guess.fallback_setups[0], _SHORTENED
    keys = {"setup": list(setup), "test": recipe.test}
    return _GUESSED + remark + _commented(keys | ({"env": dict(recipe.env)} if recipe.env else {}))


def _commented(keys: Mapping[str, object]) -> str:
    return "".join(f"# {line}".rstrip() + "\n" for line in _dump(keys).splitlines())


def _dump(keys: Mapping[str, object]) -> str:
    return yaml.safe_dump(dict(keys), sort_keys=False, width=math.inf)


# Writing the two files.

_EXPRESSION = "${{"


class FileAction(StrEnum):
    WROTE = "wrote"
    REPLACED = "replaced"
    UNCHANGED = "unchanged"
    KEPT = "kept"
    """A config that was there. The starter sets nothing, so replacing it could only lose keys."""
    DIFFERS = "differs"
    """A workflow that was there, and stays because `force` is off."""


@dataclass(frozen=True, kw_only=True)
class InitRequest:
    path: Path
    model: str = ""
    base_url: str = ""
    action: str = ""
    force: bool = False


@dataclass(frozen=True, kw_only=True)
class Scaffolded:
    files: Mapping[str, FileAction]
    watched: tuple[str, ...]
    notes: tuple[str, ...]
    missing: tuple[str, ...]
    """What keeps the workflow from working as it is."""
    steps: tuple[str, ...]


def scaffold(request: InitRequest, environ: Mapping[str, str]) -> Scaffolded:
    root = find_root(request.path)
    _check_base_url(request.base_url)
    workflows = read_workflows(root)
    watched = [name for name in workflows.test_names if _EXPRESSION not in name]
    origin = Origin(request.action) if request.action else own_origin()
    if is_placeholder(origin.action):
        raise ConfigError(
            "the workflow needs a copy of selfdebug on GitHub, and this one did not come from "
            "there; push it to a repo that you trust, and pass --action OWNER/REPO@COMMIT"
        )
    enterprise = _is_enterprise_server(environ)
    workflow = render_workflow(
        workflows=watched,
        action=for_enterprise_server(origin.action) if enterprise else origin.action,
        model=request.model,
        base_url=request.base_url,
    )
    config, guessed, doubts = _read_project(request.path, root)
    starter = starter_config(guessed, config.directory, "" if enterprise else _schema_url(origin))
    config_path = next((p for p in CONFIG_PATHS if os.path.lexists(root / p)), CONFIG_PATHS[0])

    texts = {workflows.own_path: workflow, config_path: starter}
    if_different = {
        workflows.own_path: FileAction.REPLACED if request.force else FileAction.DIFFERS,
        config_path: FileAction.KEPT,
    }
    files = {
        path: _file_action(root, path, text, if_different[path]) for path, text in texts.items()
    }
    for path, change in files.items():
        if change in (FileAction.WROTE, FileAction.REPLACED):
            _write(root, path, texts[path])
    return Scaffolded(
        files=files,
        watched=tuple(watched),
        notes=(*_workflow_notes(workflows), *doubts),
        missing=tuple(_missing(origin, request.base_url)),
        steps=tuple(_next_steps(has_model=bool(request.model or config.model))),
    )


def _check_base_url(url: str) -> None:
    if not url or url.startswith(_EXPRESSION):
        return
    if not origin_of(url):
        raise ConfigError("--base-url is not a URL; write it with https:// and a host")
    parts = urlsplit(url)
    names = (pair.partition("=")[0] for pair in parts.query.lower().split("&"))
    if parts.username or parts.password or any("key" in n or "token" in n for n in names):
        raise ConfigError(
            "--base-url holds a credential, and the workflow gets committed; keep the URL in a "
            "secret and pass '${{ secrets.NAME }}'"
        )


def _is_enterprise_server(environ: Mapping[str, str]) -> bool:
    return roots(environ)[0].endswith("/api/v3")


def _schema_url(origin: Origin) -> str:
    path, _, ref = origin.action.partition("@")
    if not ref:
        return ""
    repo = "/".join(path.split("/")[:2])
    return f"https://raw.githubusercontent.com/{repo}/{ref}/selfdebug.schema.json"


def _read_project(path: Path, root: Path) -> tuple[Config, str, list[str]]:
    """Neither a broken config nor a repo without tests stands in the way of the workflow."""
    config = Config()
    try:
        _, config = locate(path)
        projects = [{"directory": own.directory or "."} for own in projects_in(root, config)]
        if len(projects) > 1 and not config.directory:
            return config, _GUESSED + _commented({"projects": projects}), []
        return config, _guessed(guess_recipe(root, config.recipe)), []
    except (ConfigError, SandboxError) as error:
        return config, "", [str(error)]


def _file_action(root: Path, path: str, text: str, if_different: FileAction) -> FileAction:
    file = root / path
    if not Path(os.path.realpath(file)).is_relative_to(root.resolve()):
        raise ConfigError(f"{path} leads out of the repo by a link; remove that link")
    if not os.path.lexists(file):
        return FileAction.WROTE
    # A checkout on Windows has other line endings, and is the same file.
    return FileAction.UNCHANGED if decode(read_file(root, path)) == text else if_different


def _write(root: Path, path: str, text: str) -> None:
    file = root / path
    draft = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as stream:
                stream.write(text.encode())
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(
            f"cannot write {path}: {error.strerror}; make its folder a writable one"
        ) from error


def _workflow_notes(workflows: Workflows) -> Iterator[str]:
    for path, why in workflows.unreadable.items():
        if path != workflows.own_path:
            yield f"skipped a workflow: {why}"
    for name in workflows.test_names:
        if _EXPRESSION in name:
            yield f"skipped the workflow {name!r}, whose name holds an expression; rename it"
    for waiting in (workflow for workflow in workflows.of_tests if workflow.why_not_started):
        yield (
            f"selfdebug cannot start {waiting.path} on its pull requests, as it "
            f"{waiting.why_not_started}; a person then has to approve each run"
        )
    if not workflows.test_names:
        yield (
            "no workflow here runs tests, so there is no red CI to repair; /selfdebug and sweeps "
            "work without one. Once there is one, run `selfdebug init --force`"
        )


def _missing(origin: Origin, base_url: str) -> Iterator[str]:
    if origin.doubt:
        yield origin.doubt
    if origin_of(base_url) and urlsplit(base_url).hostname in ("localhost", "127.0.0.1", "::1"):
        yield "GitHub's runners cannot reach this machine; set `runs-on` to one beside the model"


def _next_steps(*, has_model: bool) -> Iterator[str]:
    secret = "add its key as a secret: `gh secret set OPENAI_API_KEY`."
    if has_model:
        yield f"Unless the model's server needs none, {secret}"
    else:
        yield (
            "With no model, only small edits are tried and issues are not taken. To use one, "
            f"repeat this command with `--force --model NAME`, and {secret}"
        )
    yield f"Turn on {ACTIONS_SETTING}."
    yield "Commit both files and push them to the default branch, then run `selfdebug doctor`."
