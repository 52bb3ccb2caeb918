"""Runs the checks after the tests, and joins their results."""

import base64
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from selfdebug.sandbox.checks import last_call
from selfdebug.sandbox.contract import (
    CommandRunner,
    Completed,
    Stop,
    check_id,
)
from selfdebug.sandbox.languages.python.tests import wrapped
from selfdebug.sandbox.results import Frame, Status, TestResult, plain

# Finds the places in the repo that a check's output names.

MAX_LINE = 1000
_NUMBER = r"(?:(?::|\(| at line )(\d{1,9}))?"
_PATH = re.compile(rf"""([^\s:'"`()\[\],]++){_NUMBER}""")
_SPACED_PATH = re.compile(
    rf"\s*+(?:--> |[Ww]ould reformat:? |Diff in |(?:---|\+\+\+) )?([^:\t]++){_NUMBER}"
)
_BELOW_A_HEADING = re.compile(r"\s++(\d{1,9}):\d++\s")
_QUOTED_CODE = re.compile(r"\s*+\d*+ ?\||\s*+\d++ [-+] |[-+](?![-+]{2} )")


@dataclass(frozen=True)
class Place:
    path: str
    line: int
    """0 where only the file is named."""
    row: int
    """The line of the output that names it."""


def places_in(output: str, files: Collection[str], directory: str) -> Iterator[Place]:
    """In the output's order. Its paths count from `directory`, the root, or some other folder."""
    by_name = defaultdict(list)
    for file in files:
        by_name[posixpath.basename(file)].append(file)

    def resolve(word: str) -> str:
        same_name = by_name.get(posixpath.basename(word), ())
        for path in (posixpath.join(directory, word), word) if same_name else ():
            if posixpath.normpath(path) in files:
                return posixpath.normpath(path)
        ending = [file for file in same_name if file.endswith(f"/{posixpath.normpath(word)}")]
        return ending[0] if len(ending) == 1 else ""

    heading = ""
    for row, text in enumerate(line[:MAX_LINE] for line in output.split("\n")):
        if heading and (below := _BELOW_A_HEADING.match(text)):
            yield Place(heading, int(below[1]), row)
        elif not _QUOTED_CODE.match(text):
            for match in filter(None, (_SPACED_PATH.match(text), *_PATH.finditer(text))):
                if ("." in match[1] or match[2]) and (path := resolve(match[1].strip())):
                    heading = path
                    yield Place(path, int(match[2] or 0), row)
                    break


# Runs a check or a fixer, and learns which files of the tree it rewrote.

MAX_REWRITTEN_BYTES = 16 << 20
_PLAIN = {"NO_COLOR": "1", "CARGO_TERM_COLOR": "never"}
_NO_REPORTER = "/dev/null"
_SHELL = 'command -v bash >/dev/null && exec bash -c "$1"; exec sh -c "$1"'


@dataclass(frozen=True)
class Watched:
    """All of it is untrusted. Paths count from the repo's root."""

    completed: Completed
    files: frozenset[str]
    """The regular files that were there before the command."""
    rewritten: Mapping[str, bytes | None]
    """With the new content, if that was asked for and fits the limit."""


def watch(
    sandbox: CommandRunner,
    command: str,
    fetch: Collection[str] = (),
    files: Sequence[str] | None = None,
    *,
    only_fetched: bool = False,
) -> Watched:
    """In a job the command runs as written, and `files` tells the repo's from installed ones."""
    argv, may_write = ["sh", "-c", _SHELL, "sh", command], True
    if files is None:
        before, call = last_call(command)
        command = before + call.command if call else command
        if "\n" in command.strip():  # As in CI, a script is red if any of its lines is.
            command = f"set -e\n{command}"
        # The wrapper links a virtual environment into the tree, where a tool might check it too.
        argv = [*argv[:-1], command] if call and not before else wrapped(command, _NO_REPORTER)
        may_write = call is None or call.may_write
    request = {
        "argv": argv,
        "root": sandbox.root,
        "files": list(fetch) if only_fetched else files,
        "compare": may_write,
        "fetch": list(fetch),
        "bytes": MAX_REWRITTEN_BYTES,
    }
    completed = sandbox.run(
        ["python", "-I", "-S", f"{sandbox.tools}/selfdebug_watch.py"],
        env=_PLAIN,
        request=json.dumps(request).encode(),
    )
    try:
        report = json.loads(completed.report)
        rewritten = {
            path: None if data is None else base64.b64decode(data)
            for path, data in report["rewritten"].items()
        }
        return Watched(completed, frozenset(map(str, report["files"])), rewritten)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return Watched(completed, frozenset(), {})


# What a check's run means: green, red, or that the check itself cannot work.

REWRITES = "Rewrites"
"""The kind of a red check that changed files, and so may be its own fixer."""
MAX_PLACES = 500
_LIMIT_KEYS = {
    Stop.TIME: "command_seconds",
    Stop.MEMORY: "memory_mb",
    Stop.PROCESSES: "processes",
    Stop.OUTPUT: "output_mb",
}
_SETTINGS_FILE = re.compile(r"\.(?:toml|ini|cfg|flake8)$|rc(?:\.\w+)?$|\.config\.\w+$|tsconfig")
_MISSING = re.compile(
    r"(?m)^\S{0,200}: No module named \S+$|: command not found$|\] Error 127$"
    r"|^error: (?:no such command|'[\w-]++' is not installed)|^npm (?:error|ERR!) npx canceled"
)
_CRASH = re.compile(
    r"(?m)^Traceback \(most recent|^There was a critical error|^An (?:unexpected )?error has occ"
    r"|^Error: |: E902 |: error: Error importing plugin|^Broken \d+ paths"
)
_MYPY_ERROR = re.compile(r"(?m): error: .*$")


def judge(command: str, watched: Watched, root: str, directory: str) -> tuple[TestResult, str]:
    """The result, and why it says nothing about the code, if so: the cause, then the remedy."""
    completed, (_, call) = watched.completed, last_call(command)
    output = plain(completed.output).replace(f"{root}/", "").strip()
    # These exit with 0 on files that they would change, or just have.
    is_red = call and (watched.rewritten or (call.tool.name == "gofmt" and output))
    result = TestResult(
        id=check_id(command, directory), status=Status.PASSED, seconds=completed.seconds, check=True
    )
    if not (completed.exit_code or completed.stopped or is_red):
        return result, ""
    places = list(places_in(output, watched.files, directory))
    rewritten = sorted(watched.files.intersection(watched.rewritten))
    note = f"It rewrites {', '.join(rewritten[:20])}" if rewritten else ""
    result = replace(
        result,
        status=Status.FAILED,
        kind=REWRITES if rewritten else "",
        message=note or _headline(output, places) or f"exit code {completed.exit_code}",
        details=f"{output}\n{note}".strip(),
        frames=_frames([*places, *(Place(path, 0, 0) for path in rewritten)]),
    )
    return result, "" if rewritten else _tool_problem(
        watched, output, places, known=call is not None
    )


_NO_ERROR = re.compile(r"(?i:warning)|SKIPPED|XFAIL")
_PYTHON_WARNING = re.compile(r"\s*\S+:\d+: \w+Warning: ")


def _headline(output: str, places: Sequence[Place]) -> str:
    lines = output.split("\n")
    if not (places := [at for at in places if not _PYTHON_WARNING.match(lines[at.row])]):
        return lines[-1]
    first = min(places, key=lambda at: (not at.line, bool(_NO_ERROR.match(lines[at.row]))))
    text = lines[first.row].strip()
    if text.startswith("-->") and first.row:
        return f"{first.path}:{first.line}: {lines[first.row - 1].strip()}"
    return text if first.path.rpartition("/")[2] in text else f"{first.path}: {text}"


def _frames(places: Sequence[Place]) -> tuple[Frame, ...]:
    """Sorted, as tools that work in parallel print in any order. The first place is innermost."""
    with_line = {place.path for place in places if place.line}
    spots = sorted({(p.path, p.line or 1) for p in places if p.line or p.path not in with_line})
    one_a_file = set(dict(reversed(spots)).items())
    kept = sorted(spots, key=lambda spot: spot not in one_a_file)[:MAX_PLACES]
    return tuple(Frame(path, line, "", in_repo=True) for path, line in sorted(kept, reverse=True))


def _tool_problem(watched: Watched, output: str, places: Sequence[Place], *, known: bool) -> str:
    completed = watched.completed
    if completed.stopped:
        return f"went past its limit; raise `limits.{_LIMIT_KEYS[completed.stopped]}`"
    lines = [line.strip() for line in output.split("\n") if line.strip()]
    printed = f"exit {completed.exit_code}: {''.join(lines[-1:])[:160] or 'no output'}"
    has_findings = any(not _SETTINGS_FILE.search(place.path) for place in places)
    if completed.exit_code in (126, 127) or (_MISSING.search(output) and not has_findings):
        return f"is not installed ({printed}); install it with the key `setup`, or correct `checks`"
    errors = _MYPY_ERROR.findall(output)
    if errors and all(error.endswith("[import-untyped]") for error in errors):
        return f"lacks type stubs ({errors[0][9:169]}); install them with the key `setup`"
    crashed = _CRASH.search(output) or (known and completed.exit_code > 1)
    if crashed and not has_findings:
        if "pre-commit.log" in output:
            return "needs git and a network; list the commands of its hooks in the key `checks`"
        return f"cannot run ({printed}); fix the tool's own settings, or correct the key `checks`"
    return ""
