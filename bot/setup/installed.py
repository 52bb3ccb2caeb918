"""The checks of selfdebug's own workflow file."""

import difflib
import re
from fnmatch import fnmatchcase
from pathlib import Path

from selfdebug.bot.errors import ConfigError
from selfdebug.bot.evidence.workflows.document import read_file
from selfdebug.bot.github.workflow import DEFAULT_ACTION, for_enterprise_server
from selfdebug.bot.setup.checks import Finding, ok, problem, warning
from selfdebug.bot.setup.hosted import Hosted
from selfdebug.bot.setup.workflows import Workflow, Workflows, read_workflows
from selfdebug.bot.text import decode

_PLACEHOLDERS = (DEFAULT_ACTION, for_enterprise_server(DEFAULT_ACTION))


def check_workflow(root: Path) -> Finding:
    workflows = read_workflows(root)
    if why := workflows.unreadable.get(workflows.own_path):
        raise ConfigError(why)
    own = _own(workflows)
    if own is None:
        return warning("none here runs selfdebug", "run `selfdebug init`")
    names = [workflow.name for workflow in workflows.readable if workflow is not own]
    for pattern in own.listens_to:
        if not pattern.startswith("!") and not any(_fits(name, pattern) for name in names):
            return _unheard(own, pattern, names, workflows)
    if used := next((uses for uses, _ in own.own_steps if uses in _PLACEHOLDERS), ""):
        return warning(
            f"{own.path} uses the placeholder {used}", "name a copy of selfdebug that you trust"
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


def check_pushed(root: Path, repo: Hosted) -> Finding:
    workflows = read_workflows(root)
    own, branch = _own(workflows), repo.default_branch
    path = own.path if own else workflows.own_path
    there, is_here = repo.read(path), (root / path).exists()
    if there is None and not is_here:
        return warning(f"{branch} has no {path}", "run `selfdebug init`, commit and push")
    if there is None:
        return problem(f"{branch} has no {path}, so it never starts", "commit and push it there")
    if is_here and decode(there) != decode(read_file(root, path)):
        return warning(f"{branch} has another version of {path}, which runs", "push or pull")
    return ok(f"{branch} has {path}")


def _own(workflows: Workflows) -> Workflow | None:
    """Our workflow, or else one of the repo's that has selfdebug as a step."""
    own = [workflow for workflow in workflows.readable if workflow.path == workflows.own_path]
    return next(iter(own or [w for w in workflows.readable if w.own_steps]), None)


def _unheard(own: Workflow, pattern: str, names: list[str], workflows: Workflows) -> Finding:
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
