"""The repo's own programs and settings by which a CI step judges the code."""

import re

from selfdebug.bot.diagnosis.bug import Bug

_HOLDS_STEPS = re.compile(
    r"(?i)^\.github/(?:workflows|actions)/|(?:^|/)(?:(?:gnu)?makefile|\.?justfile|taskfile\.ya?ml"
    r"|package\.json|pyproject\.toml|tox\.ini|\.pre-commit-config\.yaml|[^/]*\.(?:mk|sh))$"
)
_JUDGES = re.compile(r"(?i)check|lint|verif|validat|style|format|audit|(?<![a-z])gate")
_IS_SHELL = re.compile(r"(?:.*/)?[^.]*|.*\.(?:ba|z)?sh")
_LAUNCHES = (
    r"(?m)(?:\b(?:(?:ba)?sh|python[\d.]*|node|source) (?:-\S+ )*|(?:\brun:?|entry:|&&) +"
    r"|^[ \t]*+@?)(?:\./)?"
)
_CONFIGURES = r"--(?:config(?:-file)?|rcfile|baseline|settings-file|ignore-words)[ =](?:\./)?"


def is_installed_from(path: str, bug: Bug) -> bool:
    """A list of requirements that a step installs, wherever it lies."""
    installs = rf"(?:-r|--requirements?)[ =]?(?:\./|\{{toxinidir\}}/)?{re.escape(path)}(?![\w./-])"
    return bool(re.search(installs, _commands_naming(path, bug)))


def _commands_naming(path: str, bug: Bug) -> str:
    holders = (p for p in bug.tree.paths if p != path and _HOLDS_STEPS.search(p))
    return "\n".join(text for p in holders if path in (text := bug.tree.text(p) or ""))


def judges_the_code(path: str, bug: Bug) -> bool:
    """Code that a step merely runs, such as an example or a package's module, does not."""
    tree, name = bug.tree, re.escape(path) + r"(?![\w./:-])"
    if path not in tree.paths:
        return False
    commands = _commands_naming(path, bug)
    if re.search(_CONFIGURES + name, commands):
        return True
    folder, _, base = path.rpartition("/")
    if f"{folder}/__init__.py" in tree.paths or not re.search(_LAUNCHES + name, commands):
        return False
    is_red = any(result.check and path in result.id for group in bug.failures for result in group)
    return bool(_JUDGES.search(base) or (is_red and _IS_SHELL.fullmatch(path)))
