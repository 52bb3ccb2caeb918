"""Reads the facts that a failure's frames and its runner's account hold."""

import re
from collections.abc import Collection

from selfdebug.sandbox.results import Frame, TestResult

LIMIT_KINDS = frozenset({"Timeout", "OutOfMemory", "TooManyProcesses", "TooMuchOutput", "Crash"})
SYNTAX_KINDS = frozenset({"SyntaxError", "IndentationError", "TabError"})

_ACCOUNT_LINE = re.compile(
    r"""^(?:
        [ |]{0,20}File\ "(?P<file>[^"\n]{1,500})",\ line\ (?P<number>\d{1,9}).{0,300}
            \n[ |]{4,24}(?P<source>(?!File\ ")[^\s|].{0,300})
      | (?P<path>[^\s:>][^:\n]{0,500}):(?P<line>\d{1,9}):
            (?:\ in\ .{1,300}\n\ {4}(?P<short>.{1,300}))?
      | >\ {3}(?P<marked>.{1,300})
    )""",
    re.MULTILINE | re.VERBOSE,
)


def project_frames(failure: TestResult, test_files: Collection[str]) -> tuple[Frame, ...]:
    """The frames in the code under test, outermost first."""
    return tuple(f for f in failure.frames if f.in_repo and f.path not in test_files)


def quoted_lines(failure: TestResult) -> dict[Frame, str]:
    """The source line of each repo frame, where Python's or pytest's traceback quotes it."""
    quoted: dict[tuple[str, int], str] = {}
    marked = ""
    for match in _ACCOUNT_LINE.finditer(failure.details):
        if match["marked"]:
            marked = match["marked"]
        elif match["file"]:
            quoted[_place(match["file"], int(match["number"]))] = match["source"]
        else:
            # pytest's long style marks the line first, and names its place afterwards.
            if source := match["short"] or marked:
                quoted[_place(match["path"], int(match["line"]))] = source
            marked = ""
    return {
        frame: quoted[place].strip()
        for frame in failure.frames
        if frame.in_repo and (place := _place(frame.path, frame.line)) in quoted
    }


def _place(path: str, line: int) -> tuple[str, int]:
    """Runners spell a path from wherever they started, so only its last part is compared."""
    return path.rpartition("/")[2], line
