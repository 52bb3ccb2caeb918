"""The command of a failed step that ran no Python tests, from its script as the log shows it."""

from selfdebug.bot.evidence.logs.findings import Report, Trouble
from selfdebug.bot.evidence.logs.paths import RUNNER_PATH
from selfdebug.bot.evidence.workflows.launchers import unwrap
from selfdebug.bot.evidence.workflows.roles import (
    TYPE_CHECKER,
    Role,
    bare_command,
    in_sandbox,
    role_of,
)
from selfdebug.bot.evidence.workflows.shell import statements, words_of


def check_command(report: Report) -> str:
    """The log does not say which of a step's linters failed, so all of them are run."""
    if report.failures or report.trouble not in (Trouble.LINT, Trouble.TYPES):
        return ""
    folders, checks = _commands(report, Role.CHECK)
    of_types = report.trouble is Trouble.TYPES
    likely = [c for c in checks if bool(TYPE_CHECKER.match(bare_command(c.split()))) == of_types]
    return " && ".join(folders + (likely or checks)) if checks else ""


def foreign_test_command(report: Report) -> str:
    folders, tests = _commands(report, Role.FOREIGN_TEST)
    return " && ".join(folders + tests[:1]) if tests else ""


def _commands(report: Report, role: Role) -> tuple[list[str], list[str]]:
    """The `cd`s before the first command of this role, and those commands up to the next `cd`."""
    folders: list[str] = []
    found: list[str] = []
    for statement in statements(report.step):
        launch = unwrap(words_of(statement), report.env)
        if "***" in statement or RUNNER_PATH.search(statement) or not launch.words:
            continue
        if launch.words[0] == "cd":
            if found:
                break
            folders.append(statement)
        elif role_of(launch) is role:
            found.append(in_sandbox(launch.command))
    return folders, found
