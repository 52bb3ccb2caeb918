"""What a check's run means: green, red, or that the check itself cannot work."""

import re
from collections.abc import Sequence
from dataclasses import replace

from selfdebug.sandbox.checks.commands import last_call
from selfdebug.sandbox.checks.places import Place, places_in
from selfdebug.sandbox.checks.watch import Watched
from selfdebug.sandbox.contract import Stop
from selfdebug.sandbox.report import plain
from selfdebug.sandbox.results import Frame, Status, TestResult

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


def check_id(command: str, directory: str) -> str:
    """Part of a fingerprint, and so a stored format."""
    return f"check: {' '.join(command.split())}" + (f" (in {directory})" if directory else "")


def judge(command: str, watched: Watched, root: str, directory: str) -> tuple[TestResult, str]:
    """The result, and why it says nothing about the code, if so: the cause, then the remedy."""
    completed, (_, call) = watched.completed, last_call(command)
    output = plain(completed.output).replace(f"{root}/", "").strip()
    # These exit with 0 on files that they would change, or just have.
    objects = call and (watched.rewritten or (call.tool.name == "gofmt" and output))
    result = TestResult(
        id=check_id(command, directory), status=Status.PASSED, seconds=completed.seconds, check=True
    )
    if not (completed.exit_code or completed.stopped or objects):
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
    return result, "" if rewritten else _fault(watched, output, places, known=call is not None)


def _headline(output: str, places: Sequence[Place]) -> str:
    lines = output.split("\n")
    if not places:
        return lines[-1]
    first = next((place for place in places if place.line), places[0])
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


def _fault(watched: Watched, output: str, places: Sequence[Place], *, known: bool) -> str:
    completed = watched.completed
    if completed.stopped:
        return f"went past its limit; raise `limits.{_LIMIT_KEYS[completed.stopped]}`"
    lines = [line.strip() for line in output.split("\n") if line.strip()]
    said = f"exit {completed.exit_code}: {''.join(lines[-1:])[:160] or 'no output'}"
    has_findings = any(not _SETTINGS_FILE.search(place.path) for place in places)
    if completed.exit_code in (126, 127) or (_MISSING.search(output) and not has_findings):
        return f"is not installed ({said}); install it with the key `setup`, or correct `checks`"
    errors = _MYPY_ERROR.findall(output)
    if errors and all(error.endswith("[import-untyped]") for error in errors):
        return f"lacks type stubs ({errors[0][9:169]}); install them with the key `setup`"
    crashed = _CRASH.search(output) or (known and completed.exit_code > 1)
    if crashed and not has_findings:
        if "pre-commit.log" in output:
            return "needs git and a network; list the commands of its hooks in the key `checks`"
        return f"cannot run ({said}); mend the tool's own settings, or correct the key `checks`"
    return ""
