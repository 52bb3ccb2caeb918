"""Failures that no patch to the code mends, each with what to change in the workflow."""

import re
from collections.abc import Sequence

from selfdebug.bot.ci.logs.findings import Trouble

_ACTION = r"(?P<what>[\w.-]{1,100}/[\w./-]{1,100})"
_FAULTS = (
    (
        Trouble.WORKFLOW,
        r"uses a deprecated version of `(?P<what>actions/(?:cache|(?:up|down)load-artifact))\b",
        "Change its line to `uses: {what}@v4`.",
    ),
    (
        Trouble.WORKFLOW,
        rf"uses a deprecated version of `{_ACTION}",
        "Move `uses: {what}` to its current release.",
    ),
    (
        Trouble.WORKFLOW,
        rf"(?:Unable to resolve action|Missing download info for) `?{_ACTION}",
        "Give `uses: {what}` a repo and a version that exist.",
    ),
    (
        Trouble.WORKFLOW,
        r"Can't find 'action\.yml'",
        "Put `uses: actions/checkout` before the local action, or correct its path.",
    ),
    (
        Trouble.WORKFLOW,
        r"The `(?:set-env|add-path)` command is disabled",
        "Append to `$GITHUB_ENV` or `$GITHUB_PATH` instead, or update the action that does not.",
    ),
    (
        Trouble.WORKFLOW,
        r"scheduled (?:Ubuntu|macOS|Windows)[ \w.-]{1,20} (?:retirement|brownout)",
        "Change `runs-on` to a current image, such as `ubuntu-latest`.",
    ),
    (
        Trouble.WORKFLOW,
        r"The version '3\.[12]' with architecture",
        "Quote the version, as in `python-version: '3.10'`: YAML drops the last zero.",
    ),
    (
        Trouble.WORKFLOW,
        r"The version '(?P<what>[\w.-]{1,30})' with architecture '\w+' was not found",
        "Replace {what} with a version that this `runs-on` image offers.",
    ),
    (
        Trouble.WORKFLOW,
        r"Input required and not supplied: (?P<what>[\w-]{1,60})",
        "Set `{what}` under the step's `with:`. A secret is empty for forks and Dependabot.",
    ),
    (
        Trouble.PERMISSION,
        r"GitHub Actions is not permitted to create or approve pull requests",
        "Allow that in the repo's settings, under Actions, General, Workflow permissions.",
    ),
    (
        Trouble.PERMISSION,
        r"ACTIONS_ID_TOKEN_REQUEST_(?:URL|TOKEN)\b.{0,40}(?:variable|unset|not)",
        "Add `id-token: write` to the job's `permissions:`.",
    ),
    (
        Trouble.PERMISSION,
        r"Permission to \S{1,200} denied to|Write access to repository not granted",
        "Add `contents: write` to the job's `permissions:`, or give its own token write access.",
    ),
    (
        Trouble.PERMISSION,
        r"Resource not accessible by (?:integration|personal access token)"
        r"|denied: (?:installation not allowed|permission_denied)",
        "Add {scope} to the job's `permissions:`. For forks and Dependabot the token only reads.",
    ),
    (
        Trouble.PERMISSION,
        r"Bad credentials|fatal: (?:Authentication failed|could not read Username)"
        r"|Permission denied \(publickey\)|Username and password required|code E(?:NEEDAUTH|401)"
        r"|set the GH_TOKEN environment variable|Could not load credentials from any providers"
        r"|Token required because branch is protected|Invalid or non-existent authentication",
        "Give the step a valid secret. Forks and Dependabot get none of the repo's.",
    ),
    (
        Trouble.PERMISSION,
        r"fatal: detected dubious ownership in repository",
        'Add a step that runs `git config --global --add safe.directory "$PWD"`.',
    ),
)
_SCOPES = {
    "actions": r"/actions/(?:artifacts|caches|runs|workflows)|rest/actions|gh (?:run|cache)",
    "security-events": r"code-scanning|codeql|sarif",
    "checks": r"check-runs|rest/checks",
    "statuses": r"/statuses",
    "packages": r"ghcr\.io|package",
    "pull-requests": r"/pulls|gh pr |comment|label",
    "issues": r"/issues|gh issue ",
    "pages": r"deploy-pages|/pages",
    "contents": r"release|/git/refs|/contents",
}


def workflow_fault(lines: Sequence[str], step: str) -> tuple[Trouble, int, str] | None:
    """The kind, the number of the line that shows it, and the advice."""
    for trouble, sign, advice in _FAULTS:
        search = re.compile(sign).search
        for number, line in enumerate(lines):
            # A test's report or a warning may quote any of these.
            if not line.startswith(("E ", "> ", "##[warning]")) and (found := search(line)):
                around = "\n".join([step, *lines[number : number + 3]])
                return trouble, number, advice.format(scope=_scope(around), **found.groupdict())
    return None


def _scope(text: str) -> str:
    names = (name for name, sign in _SCOPES.items() if re.search(sign, text))
    return next((f"`{name}: write`" for name in names), "the scope that the call needs")
