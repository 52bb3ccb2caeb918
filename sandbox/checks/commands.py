"""Takes a shell command apart into its checks and the rest."""

import re

from selfdebug.sandbox.checks.tools import Call, call_in, is_check

_TOKEN = re.compile(
    r"""\\.|'[^']*+'|"(?:[^"\\]|\\.)*+"|(?<!\S)\#[^\n]*+|(?P<end>&&|[;\n])"""
    r"""|(?P<intricate>\|\||<<|[()`]|(?<!\S)(?:\{|then|do|esac)(?![^\s;]))""",
    re.DOTALL,
)
_RUNS_TESTS = re.compile(r"test|\b(?:tox|nox|jest|mocha|rspec)\b")
_NEEDLESS = re.compile(r"git diff\b|echo [^>|]*+$|(?:source|\.) \S*/activate$|set -\w+( \w+)?$")


def statements(command: str) -> list[tuple[str, str]]:
    """Each with the sign after it. A command with branches, loops or subshells stays whole."""
    parts, start = [], 0
    for token in _TOKEN.finditer(command + "\n"):
        if token["intricate"]:
            return [(command.strip(), "\n")]
        if token["end"] or token[0][0] == "#":
            parts.append((command[start : token.start()].strip(), token["end"] or "\n"))
            start = token.end()
    return [(text, sign) for text, sign in parts if text]


def split_checks(command: str) -> tuple[list[str], str]:
    """The checks, each led by the steps that prepare for it, and what is left to run tests."""
    parts = statements(command)
    if not any(is_check(text) for text, _ in parts):
        return [], command
    checks: list[str] = []
    preparation: list[str] = []
    rest, rest_matters = "", False
    for text, sign in parts:
        if is_check(text):
            checks.append(" && ".join([*preparation, text]))
        elif not _NEEDLESS.match(text):
            rest += f"{text} && " if sign == "&&" else f"{text}{sign} "
            if _RUNS_TESTS.search(text) and not text.startswith(("cd ", "export ")):
                rest_matters = True
            else:
                preparation.append(text)
    last = next(text for text, _ in reversed(parts) if not _NEEDLESS.match(text))
    rest_matters |= not is_check(last) and not last.startswith("cd ")
    return checks, rest.rstrip().removesuffix("&&").rstrip(" ;") if rest_matters else ""


def last_call(command: str) -> tuple[str, Call | None]:
    """The known tool that a check or a fixer ends in, and the steps before it."""
    *before, (last, _) = statements(command) or [("", "")]
    return "".join(f"{text} && " for text, _ in before), call_in(last)
