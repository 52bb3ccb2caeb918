"""The checks of `selfdebug doctor`. Each runs even if an earlier one failed."""

import base64
import difflib
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from urllib.parse import quote

from selfdebug.bot.ci.environment import machine_for
from selfdebug.bot.ci.recipe import Resolved, resolve
from selfdebug.bot.ci.workflows.document import read_file
from selfdebug.bot.config import CONFIG_PATHS, Config, load_config
from selfdebug.bot.diagnosis.baseline import nothing_to_repair
from selfdebug.bot.diagnosis.same_red import SET_UP, cause_of, shown
from selfdebug.bot.errors import ConfigError, GitHubError, SelfdebugError
from selfdebug.bot.git import Git
from selfdebug.bot.github.addresses import origin_of, repo_name
from selfdebug.bot.github.client import GitHubClient, Json
from selfdebug.bot.github.errors import Refused
from selfdebug.bot.github.local import remote_repo
from selfdebug.bot.github.publish import ACTIONS_SETTING
from selfdebug.bot.github.remote import Remote
from selfdebug.bot.github.workflow import is_placeholder
from selfdebug.bot.programmers.choose import choose_programmer
from selfdebug.bot.programmers.model.client import ModelClient
from selfdebug.bot.records.run import Reason
from selfdebug.bot.records.task import Task
from selfdebug.bot.redaction import redact, secrets_in
from selfdebug.bot.repair.monorepo import projects_in
from selfdebug.bot.repair.workspace import Workspace, locate
from selfdebug.bot.sanitize import counted, printable, single_line
from selfdebug.bot.settings import Settings
from selfdebug.bot.setup.workflows import Workflow, Workflows, read_workflows
from selfdebug.bot.snapshot import find_root
from selfdebug.bot.text import decode
from selfdebug.sandbox.contract import Isolation, Recipe, SandboxError, SandboxOptions, Source
from selfdebug.sandbox.files import make_folder, temporary_folder
from selfdebug.sandbox.languages.registry import guess_recipe
from selfdebug.sandbox.prepare import prepare


class Status(StrEnum):
    OK = "ok"
    WARNING = "warning"
    """Something is optional and missing, or could not be checked."""
    PROBLEM = "problem"


@dataclass(frozen=True)
class Finding:
    """The result of one check."""

    status: Status
    detail: str
    remedy: str = ""
    parts: tuple["Part", ...] = ()
    gaps: tuple[str, ...] = ()


@dataclass(frozen=True)
class Part:
    """One line of a recipe."""

    key: str
    value: str
    origin: str


def ok(detail: str) -> Finding:
    return Finding(Status.OK, detail)


def warning(detail: str, remedy: str) -> Finding:
    return Finding(Status.WARNING, detail, remedy)


def problem(detail: str, remedy: str) -> Finding:
    return Finding(Status.PROBLEM, detail, remedy)


def _from_error(error: Exception, status: Status = Status.PROBLEM) -> Finding:
    if not isinstance(error, SelfdebugError | SandboxError):
        return Finding(status, f"the check itself failed ({error!r})", "please report it")
    cause, _, remedy = str(error).removesuffix(".").rpartition("; ")
    return Finding(status, cause, remedy) if cause else Finding(status, remedy, "fix that")


def attempt(check: Callable[[], Finding]) -> Finding:
    """Whatever stops a check is its finding, so that the others still run."""
    try:
        return check()
    except Exception as error:
        return _from_error(error)


# The checks of the token and of the repo's settings on GitHub. They only read.


@dataclass(frozen=True)
class _HostedRepo:
    """A repo that the token can see."""

    client: GitHubClient
    name: str
    about: Json

    @property
    def default_branch(self) -> str:
        return str(self.about.get("default_branch") or "main")

    def read(self, path: str) -> bytes | None:
        """A file of the default branch."""
        file = self.client.find(f"/repos/{self.name}/contents/{quote(path)}")
        return base64.b64decode(file.get("content") or "") if isinstance(file, dict) else None


def connect(client: GitHubClient, root: Path, environ: Mapping[str, str]) -> _HostedRepo | Finding:
    """Asks no server unless there are both a token and a remote on that server."""
    if not client.token():
        return warning(
            "none is set; the Action brings its own",
            "set GITHUB_TOKEN for `fix --pr` and to check the repo's settings",
        )
    try:
        name = remote_repo(root, client, environ)
    except GitHubError as error:
        return _from_error(error, Status.WARNING)
    about = client.get(f"/repos/{name}") or {}
    return _HostedRepo(client, repo_name(about.get("full_name") or name), about)


def check_token(repo: _HostedRepo) -> Finding:
    account = repo.client.account
    who = account.login or "the token"
    # For a bot's token these flags mean nothing, and for a person's they ignore its scopes.
    if (repo.about.get("permissions") or {}).get("push") is False and not account.is_bot:
        return problem(f"{who} may not push to {repo.name}", "use an account with write access")
    try:
        with Remote.temporary(repo.client, repo.name) as remote:
            remote.check_push_access()
    except GitHubError as error:
        refusal = _from_error(error)
        return problem(f"{who} {refusal.detail}", refusal.remedy)
    return ok(f"{who} can push to {repo.name}")


def check_archived(repo: _HostedRepo) -> Finding:
    if repo.about.get("archived"):
        return problem(f"{repo.name} is archived", "unarchive it under Settings > General")
    return ok("not archived")


def check_pull_requests(repo: _HostedRepo) -> Finding:
    try:
        allowed = repo.client.get(f"/repos/{repo.name}/actions/permissions/workflow") or {}
    except Refused as refusal:
        if refusal.status not in (403, 404):
            raise
        return warning(
            "unknown whether Actions may open them, as only an admin's token can ask",
            f"see that {ACTIONS_SETTING} is on",
        )
    if allowed.get("can_approve_pull_request_reviews"):
        return ok("Actions may open them")
    return problem("Actions may not open them with its own token", f"turn on {ACTIONS_SETTING}")


def check_issues(repo: _HostedRepo) -> Finding:
    if repo.about.get("has_issues") is False:
        return warning(
            "turned off, so a sweep has no dashboard",
            "turn on Issues under Settings > General > Features",
        )
    return ok("turned on")


def check_signatures(repo: _HostedRepo) -> Finding:
    branch = repo.default_branch
    try:
        rules = list(
            repo.client.pages(f"/repos/{repo.name}/rules/branches/{quote(branch, safe='')}")
        )
    except Refused as refusal:  # Older servers and some plans have no rules.
        if refusal.status not in (403, 404):
            raise
        return warning(
            f"unknown whether {branch} requires them", "if it does, set `pull_request.signed`"
        )
    if not any(rule.get("type") == "required_signatures" for rule in rules):
        return ok(f"no ruleset requires them on {branch}")
    if repo.client.account.is_bot:
        return ok(f"required on {branch}; GitHub signs this account's commits")
    return warning(
        f"required on {branch}, and GitHub signs the Action's commits but not this token's",
        "squash or sign what `fix --pr` opens from here",
    )


# The checks of selfdebug's own workflow file.


def check_workflow(root: Path) -> Finding:
    workflows = read_workflows(root)
    if why := workflows.unreadable.get(workflows.own_path):
        raise ConfigError(why)
    own = _own_workflow(workflows)
    if own is None:
        return warning("none here runs selfdebug", "run `selfdebug init`")
    names = [workflow.name for workflow in workflows.readable if workflow is not own]
    for pattern in own.listens_to:
        if not pattern.startswith("!") and not any(_fits(name, pattern) for name in names):
            return _unknown_workflow(own, pattern, names, workflows)
    if used := next((uses for uses, _ in own.own_steps if is_placeholder(uses)), ""):
        return problem(
            f"{own.path} uses the placeholder {used}", "name a copy of selfdebug that you trust"
        )
    if own.listens_to and not own.follows_pulls:
        return warning(
            f"{own.path} is too old to start, follow or rerun CI", "run `selfdebug init --force`"
        )
    if own.listens_to:
        return ok(f"{own.path} listens to {', '.join(map(_unescaped, own.listens_to))}")
    if not own.is_own:
        return ok(f"{own.path} runs selfdebug as a step")
    first = "" if workflows.test_names else "add one that runs tests, then "
    return warning(
        f"{own.path} listens to no workflow, so red CI is not repaired",
        f"{first}run `selfdebug init --force`",
    )


def check_pushed(root: Path, repo: _HostedRepo) -> Finding:
    workflows = read_workflows(root)
    own, branch = _own_workflow(workflows), repo.default_branch
    path = own.path if own else workflows.own_path
    there, is_here = repo.read(path), (root / path).exists()
    if there is None and not is_here:
        return warning(f"{branch} has no {path}", "run `selfdebug init`, commit and push")
    if there is None:
        return problem(f"{branch} has no {path}, so it never starts", "commit and push it there")
    if is_here and decode(there) != decode(read_file(root, path)):
        return warning(f"{branch} has another version of {path}, which runs", "push or pull")
    return ok(f"{branch} has {path}")


def _own_workflow(workflows: Workflows) -> Workflow | None:
    """Our workflow, or else one of the repo's that has selfdebug as a step."""
    own = [workflow for workflow in workflows.readable if workflow.path == workflows.own_path]
    return next(iter(own or [w for w in workflows.readable if w.own_steps]), None)


def _unknown_workflow(
    own: Workflow, pattern: str, names: list[str], workflows: Workflows
) -> Finding:
    wanted = _unescaped(pattern)
    detail = f"{own.path} listens to {wanted!r}, but no workflow has that name"
    if workflows.unreadable:
        unread = next(iter(workflows.unreadable))
        return warning(f"{detail}, unless {unread} does", "correct that file, which cannot be read")
    by_lower = {name.lower(): name for name in names}
    near = difflib.get_close_matches(wanted.lower()[:200], by_lower, 1)
    remedy = f"write {by_lower[near[0]]!r}" if near else "correct it"
    return problem(detail, f"{remedy}, or run `selfdebug init --force`")


def _fits(name: str, pattern: str) -> bool:
    return name == _unescaped(pattern) or fnmatchcase(name, pattern)


def _unescaped(pattern: str) -> str:
    return re.sub(r"\\(.)", r"\1", pattern)


# The checks that need no GitHub: git, the sandbox, the config and the model.

GIT_FOR_REPAIRS = (2, 31)
"""The first to take config from the environment, which is how hooks are turned off."""
GIT_FOR_MERGES = (2, 38)
PROBE_SECONDS = 60


def check_git() -> Finding:
    return judge_git(Git(Path(tempfile.gettempdir())).text("--version"))


def judge_git(said: str) -> Finding:
    found = re.search(r"(\d{1,4})\.(\d{1,4})", said)
    version = (int(found[1]), int(found[2])) if found else (0, 0)
    remedy = "install git {}.{} or later".format(*GIT_FOR_MERGES)
    if version < GIT_FOR_REPAIRS:
        return problem(f"{said} is too old", remedy)
    if version < GIT_FOR_MERGES:
        return warning(f"{said} cannot rebuild a pull request's merge", remedy)
    return ok(said)


def check_engine(config: Config, settings: Settings) -> Finding:
    """Runs one line of Python in a sandbox with none of the repo in it."""
    # Where the real cache goes, as an engine in a virtual machine may be unable to mount /tmp.
    near_home = next(folder for folder in (settings.home / "cache").parents if folder.is_dir())
    with temporary_folder(near_home) as scratch:
        source = Source(folder=make_folder(scratch / "tree"))
        options = SandboxOptions(
            cache=scratch / "cache",
            host_env=settings.environ,
            isolation=settings.isolation,
            limits=config.sandbox_limits,
        )
        with prepare(source, Recipe(setup=(), test="true"), options) as env, env.open() as sandbox:
            sandbox.reset({})
            done = sandbox.run(["python", "-c", "print(6 * 7)"], seconds=PROBE_SECONDS)
            isolation, python = env.isolation, env.python_version
    if done.exit_code or "42" not in done.output.split():
        why = done.stopped or single_line(done.output, 200) or f"exit code {done.exit_code}"
        return problem(f"Python does not run under {isolation} ({why})", "try another --sandbox")
    if config.image and isolation is not Isolation.DOCKER:
        return problem(f"the config's image needs Docker, not {isolation}", "start an engine")
    if isolation is Isolation.NONE:
        return warning("nothing isolates the repo's code", "leave out `--sandbox none`")
    return ok(f"{isolation} ran Python {python}")


def check_config(root: Path) -> Finding:
    keys = load_config(root).model_fields_set
    present = [path for path in CONFIG_PATHS if (root / path).is_file()]
    if len(present) > 1:
        return warning(f"{present[1]} is ignored, as {present[0]} exists", "merge the two")
    return ok(
        f"{present[0]} sets {counted(len(keys), 'key')}" if present else "none; defaults hold"
    )


def check_model(config: Config, settings: Settings) -> Finding:
    if config.programmer == "search":
        return ok("none is used, as the config has `programmer: search`")
    model = choose_programmer(config, settings, Task()).model
    if not model:
        return warning(
            "none is named, so only small edits are tried and issues are not taken",
            "name one with --model, SELFDEBUG_MODEL or the key `model`",
        )
    client = ModelClient(model, settings.base_url, settings.api_key, config.prices, config=config)
    with closing(client):
        client.check()
    return ok(f"{model} answers at {origin_of(settings.base_url) or 'OpenAI'}")


# The recipe that a repair would use here, and where each part of it comes from.

_CONFIG, _GUESSED = "the config", "guessed from the repo's files"


def check_recipe(root: Path, config: Config, settings: Settings) -> Finding:
    """As for a fresh clone: an environment that the user has is not looked at."""
    projects = projects_in(root, config)
    found = {own.directory or ".": _check_project(root, own, settings) for own in projects}
    name, worst = max(found.items(), key=lambda pair: list(Status).index(pair[1].status))
    if len(found) == 1:
        return worst
    source = _CONFIG if config.projects else _GUESSED
    parts = (
        part
        for folder, each in found.items()
        for part in (Part("project", folder, source), *each.parts)
        if part.key != "directory"
    )
    return replace(
        worst,
        detail=f"{len(found)} projects; in {name}: {worst.detail}",
        parts=tuple(parts),
        gaps=tuple(dict.fromkeys(gap for each in found.values() for gap in each.gaps)),
    )


def _check_project(root: Path, config: Config, settings: Settings) -> Finding:
    options = SandboxOptions(cache=settings.home / "cache", host_env=settings.environ)
    machine = machine_for(Source(folder=root), config.recipe, options)
    resolved = resolve(root, config, None, replace(machine, has_environment=lambda _: False))
    try:
        recipe = resolved.recipe
        recipe = recipe if recipe.steps else guess_recipe(root, recipe).recipe
    except SandboxError as error:
        recipe, finding = resolved.recipe, _from_error(error)
    else:
        setup = counted(len(recipe.setup), "command") if recipe.setup else "none"
        detail = f"test `{single_line(recipe.test, 120)}`, setup {setup}"
        if recipe.steps:
            detail = f"{counted(len(recipe.steps), 'step')} of the workflow, run as written"
        remedy = "if the tests need what is named below, set it in .github/selfdebug.yml"
        finding = warning(detail, remedy) if resolved.gaps else ok(detail)
    return replace(
        finding, parts=tuple(_parts(recipe, resolved, config)), gaps=tuple(resolved.gaps)
    )


def _parts(recipe: Recipe, resolved: Resolved, config: Config) -> Iterator[Part]:
    def origin(key: str) -> str:
        return str(resolved.origins.get(key) or (_CONFIG if getattr(config, key) else _GUESSED))

    job = resolved.job
    if job:
        yield Part("job", job.name, job.origin.file)
    for key in ("image", "python", "directory"):
        if value := getattr(recipe, key):
            yield Part(key, value, origin(key))
    for step in recipe.steps:
        if not step.skip:
            yield Part("step", "; ".join(step.script.strip().split("\n")), step.origin)
    for command in recipe.setup or ():
        yield Part("setup", "; ".join(command.split("\n")), origin("setup"))
    if recipe.test:
        yield Part("test", recipe.test, origin("test"))
    for name, value in (config.env if recipe.steps else recipe.env).items():
        source = _CONFIG if name in config.env else origin("env")
        yield Part("env", f"{name}={redact(value, secrets_in({name: value}))}", source)
    for service in recipe.services:
        ports = "".join(f", port {port}" for port in service.ports)
        yield Part("service", f"{service.name}: {service.image}{ports}", origin("services"))


def check_run(root: Path, config: Config, settings: Settings) -> Finding:
    """All that a repair does before it looks at a failure. Red tests are no fault of the recipe."""
    with Workspace(root, config, settings) as workspace:
        baseline, secrets = workspace.baseline(), workspace.secrets
        amendment = workspace.amendment.as_config
    parts = [
        Part("passed" if job.passed else "left to CI", job.name, redact(job.note, secrets))
        for job in baseline.jobs
    ]
    parts += (Part("amended", line, "by the model") for line in amendment.splitlines())
    if baseline.problems:
        status, said = Status.PROBLEM, baseline.problems[0]
    elif baseline.red:
        first = baseline.red[0]
        status = Status.PROBLEM if first.check and not first.frames else Status.WARNING
        remedy = "run `selfdebug fix`" if status is Status.WARNING else f"if CI passes it, {SET_UP}"
        said = f"it runs, and {shown(first.id)} is red ({cause_of(first)}); {remedy}"
    else:
        _, reason, said = nothing_to_repair(Task(), replace(baseline, jobs=()))
        status = {Reason.PASSING: Status.OK, Reason.UNSTEADY: Status.WARNING}.get(
            reason, Status.PROBLEM
        )
    return Finding(status, redact(said, secrets), parts=tuple(parts))


# Running the checks.

Named = tuple[str, Finding]

NOT_CHECKED = "not checked"
_NO_REPO = warning(NOT_CHECKED, "fix `repo` first")
_NO_GITHUB = warning(NOT_CHECKED, "see `token`")


def examine(path: Path, settings: Settings, *, run: bool = False) -> Iterator[Named]:
    """Each check's name and finding, as it is made, ready to show."""
    secrets = (*secrets_in(settings.environ), *secrets_in({"URL": settings.base_url}))

    def fit(text: str) -> str:
        return printable(single_line(redact(text, secrets), 600))

    for name, finding in _findings(path, settings, run):
        parts = tuple(Part(p.key, fit(p.value), fit(p.origin)) for p in finding.parts)
        detail, remedy, *gaps = map(fit, (finding.detail, finding.remedy, *finding.gaps))
        yield name, Finding(finding.status, detail, remedy, parts, tuple(gaps))


def _findings(path: Path, settings: Settings, run: bool) -> Iterator[Named]:
    yield "git", attempt(check_git)
    root, config = None, Config()
    try:
        root = find_root(path)
        with suppress(ConfigError):  # The config's own check tells of it.
            _, config = locate(path)
        yield "repo", ok(str(root))
    except (SelfdebugError, OSError) as error:
        yield "repo", _from_error(error)

    def in_repo(check: Callable[[Path], Finding]) -> Finding:
        return attempt(partial(check, root)) if root else _NO_REPO

    yield "engine", attempt(partial(check_engine, config, settings))
    yield "config", in_repo(check_config)
    yield "recipe", in_repo(partial(check_recipe, config=config, settings=settings))
    if run:
        yield "run", in_repo(partial(check_run, config=config, settings=settings))
    yield "model", attempt(partial(check_model, config, settings))
    yield "workflow", in_repo(check_workflow)
    yield from _on_github(root, settings)


def _on_github(root: Path | None, settings: Settings) -> Iterator[Named]:
    checks: dict[str, Callable[[_HostedRepo], Finding]] = {
        "default branch": partial(check_pushed, root or Path()),
        "archived": check_archived,
        "pull requests": check_pull_requests,
        "issues": check_issues,
        "signatures": check_signatures,
    }
    with ExitStack() as held:
        try:
            client = held.enter_context(GitHubClient.from_environ(settings.environ))
            repo = connect(client, root, settings.environ) if root else _NO_REPO
        except Exception as error:
            repo = _from_error(error)
        if isinstance(repo, Finding):
            yield "token", repo
            yield from ((name, _NO_GITHUB) for name in checks)
            return
        for name, check in {"token": check_token, **checks}.items():
            yield name, attempt(partial(check, repo))
