"""A patch may not leave a file that cannot be parsed, or a placeholder in place of code."""

import ast
import json
import re
import sys
import tomllib
from collections.abc import Callable, Iterator
from functools import partial

import yaml

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.proof.guards.edit import Edit, LineChange, Refusal
from selfdebug.bot.proof.guards.python_source import body_of, compile_error
from selfdebug.sandbox.languages.python.syntax import Function
from selfdebug.sandbox.languages.registry import LANGUAGES, grammar_for_path
from selfdebug.sandbox.languages.syntax import first_error

Problem = tuple[int, str] | None
"""The line, or 0, and the parser's message."""

MAX_YAML_DEPTH = 100
_PARSE_ERROR = re.compile(r"Syntax|Indentation|TabError|Decode|Scanner|Parser|YAML")


def check_syntax(edit: Edit, bug: Bug) -> Iterator[Refusal]:
    check = _CHECKS.get(edit.name.rpartition(".")[2])
    if edit.is_python:
        check = _python
    elif grammar := grammar_for_path(edit.path):
        check = partial(first_error, grammar)
    if edit.deleted or check is None or (edit.is_python and _repo_is_newer(bug)):
        return
    problem = check(edit.new)
    # A file that we could not parse before may be a template, or a dialect that we do not know.
    if problem and (edit.created or not check(edit.old) or _caused_failure(edit, bug)):
        yield edit.refuse("syntax", f"does not parse: {problem[1].rstrip('.')}", problem[0])


def _repo_is_newer(bug: Bug) -> bool:
    version = re.search(r"(\d{1,3})\.(\d{1,3})", bug.python_version)
    return version is not None and (int(version[1]), int(version[2])) > sys.version_info[:2]


def _caused_failure(edit: Edit, bug: Bug) -> bool:
    return any(
        _PARSE_ERROR.search(result.kind)
        and (
            any(frame.path == edit.path for frame in result.frames[-1:])
            or edit.name in result.message.lower()
            or (not edit.is_python and edit.name in result.details.lower())
        )
        for group in bug.failures
        for result in group
    )


def _python(text: str) -> Problem:
    error = compile_error(text)
    return (error.lineno or 0, error.msg) if error else None


def _json(text: str) -> Problem:
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        return error.lineno, error.msg
    return None


def _toml(text: str) -> Problem:
    try:
        tomllib.loads(text)
    except ValueError as error:
        line = re.search(r"at line (\d+)", str(error))
        return int(line[1]) if line else 0, str(error)
    return None


def _yaml(text: str) -> Problem:
    # Events alone: tags and aliases, which can run code or swell, are never built.
    depth = 0
    try:
        for event in yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_YAML_DEPTH:
                return 0, f"it is nested more than {MAX_YAML_DEPTH} deep"
    except yaml.MarkedYAMLError as error:
        return error.problem_mark.line + 1 if error.problem_mark else 0, str(error.problem)
    except yaml.YAMLError as error:
        return 0, str(error).partition("\n")[0]
    return None


_CHECKS: dict[str, Callable[[str], Problem]] = {
    "json": _json,
    "toml": _toml,
    "yaml": _yaml,
    "yml": _yaml,
}


# Models abbreviate: they write "rest unchanged" where the rest used to be.

MIN_REPLACED_LINES = 3
_MAX_COMMENT = 200

_CODE = (
    r"(?:code|file|function|method|class|module|implementation|logic|body|import|definition"
    r"|content|line|entrie|helper|test)(?:e?s)?"
)
_LEFT_OUT = r"(?:rest of|remainder of|remaining|existing|previous|original|other|more|same)"
_COMMENT = re.compile(r"(?:^|\s|^\s*+(?:\.\.\.|pass))(?:#|//|/\*|<!--|\{#)(.*)")
# These say that code is left out, whatever surrounds them.
_PLAIN_ELISION = re.compile(
    rf"(?i)^\W*+(?:keep |the )?{_LEFT_OUT} (?:\w+ ){{0,2}}{_CODE}"
    r"(?: (?:goes |go )?here| (?:\w+ )?(?:unchanged|the same|as before|as is|omitted))?\W*$"
    rf"|^\W*?(?:\.\.\.|…)\W*+(?:the |keep )?(?:{_LEFT_OUT}|rest|unchanged)\b|omitted for brevity"
)
# These may be honest remarks, unless they take the place of code.
_HINTED_ELISION = re.compile(
    r"(?i)^\W*?(?:\.\.\.|…)|\b(?:unchanged|omitted|elided|truncated|snip(?:ped)?|as before|as above"
    r"|no changes?|(?:remains?|stays?) the same|rest of|and so on|goes here|everything else)\b"
)
_STUB = re.compile("|".join(filter(None, (each.rules.stub for each in LANGUAGES))), re.IGNORECASE)
_ADVICE = "write the code out in full, or edit only the lines that change"


def check_elision(edit: Edit) -> Iterator[Refusal]:
    if edit.is_prose or edit.deleted or edit.name.endswith(".pyi"):
        return
    known = {line.strip() for line in edit.old.split("\n")}
    for hunk in edit.hunks:
        if line := _placeholder_line(hunk, known):
            yield edit.refuse("elision", f"has a placeholder in place of code; {_ADVICE}", line)
            return
    if edit.is_python:
        for title, definition in edit.after.definitions.items():
            old = edit.before.definitions.get(title)
            if old is not None and _is_gutted(old, definition):
                problem = f"swaps code in `{title}` for `...` or `pass`; {_ADVICE}"
                yield edit.refuse("elision", problem, definition)


def _placeholder_line(hunk: LineChange, known: set[str]) -> int:
    removed, added = _code(hunk.removed), _code(list(hunk.added.values()))
    shrunk = len(removed) > len(added)
    for number, line in hunk.added.items():
        comment = _COMMENT.search(line[:_MAX_COMMENT])
        remark = comment[1] if comment and line.strip() not in known else ""
        stands_alone = not _code([line])
        if stands_alone and _PLAIN_ELISION.search(remark) and (shrunk or _has_dots(remark)):
            return number
        if stands_alone and _HINTED_ELISION.search(remark) and _is_replaced(removed, added):
            return number
        if shrunk and _STUB.match(line.lstrip()) and line.strip() not in known:
            return number
        if (
            line.strip() in {"...", "…", "pass"}
            and not added
            and len(removed) >= MIN_REPLACED_LINES
        ):
            return number
    return 0


def _has_dots(remark: str) -> bool:
    return "..." in remark or "…" in remark


def _is_replaced(removed: list[str], added: list[str]) -> bool:
    return len(removed) - len(added) >= MIN_REPLACED_LINES or bool(removed and not added)


def _code(lines: list[str]) -> list[str]:
    filler = re.compile(r"(?:pass|\.\.\.|…)?\s*+(?:$|#|//|/\*|<!--|\{#)")
    return [line for line in lines if not filler.match(line.strip())]


def _is_gutted(old: Function | ast.ClassDef, new: Function | ast.ClassDef) -> bool:
    if all(map(_is_filler, body_of(new))):
        # Taking away a lone `raise` is a real fix: the method was meant to do nothing.
        return not all(_is_filler(node) or isinstance(node, ast.Raise) for node in body_of(old))
    if isinstance(new, ast.ClassDef):
        return sum(map(_is_dots, new.body)) > sum(map(_is_dots, old.body))
    now = [node for node in ast.walk(new) if isinstance(node, ast.stmt)]
    if not any(map(_is_dots, now)):
        return False
    was = [node for node in ast.walk(old) if isinstance(node, ast.stmt)]
    return sum(map(_is_dots, now)) > sum(map(_is_dots, was)) and len(now) <= len(was)


def _is_dots(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and getattr(node.value, "value", None) is ...


def _is_filler(node: ast.stmt) -> bool:
    return isinstance(node, ast.Pass) or _is_dots(node)
