"""Parses a failure's traceback, and describes the failure for a prompt."""

import re
from collections.abc import Collection, Iterable, Sequence

from selfdebug.bot.diagnosis.outline import Place, Sources
from selfdebug.bot.diagnosis.tokens import clip, estimate_tokens
from selfdebug.sandbox.languages.syntax import unit_at
from selfdebug.sandbox.results import Frame, TestResult

LIMIT_KINDS = frozenset({"Timeout", "OutOfMemory", "TooManyProcesses", "TooMuchOutput", "Crash"})
SYNTAX_KINDS = frozenset({"SyntaxError", "IndentationError", "TabError"})

_OUTER_FRAME = 0.6
"""A frame's score, as a share of that of the frame that it called."""
_LATER_COMPLAINT = 0.98
_CALLBACK = 0.3
_CERTAIN = 6.0
_KINDS_WITH_A_PLACE = SYNTAX_KINDS | {"NameError", "UnboundLocalError"}
_TRACEBACK_LINE = re.compile(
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


def frame_scores(
    group: Iterable[TestResult], code: Collection[str], sources: Sources
) -> dict[Place, float]:
    """1 for the innermost frame in the code; more where the error names the very line."""

    def is_code(frame: Frame) -> bool:
        unit = unit_at(sources.units(frame.path), frame.line) if frame.path in code else None
        return frame.path in code and not (unit and unit.is_test)

    scores: dict[Place, float] = {}
    for failure in group:
        own = [frame for frame in failure.frames if frame.in_repo]
        inward = [(frame.path, frame.line) for frame in reversed(own) if is_code(frame)]
        certainty, decay = 1.0, _OUTER_FRAME
        if failure.check or failure.kind == "CompileError":  # No stack, but a list of complaints.
            certainty, decay = _CERTAIN, _LATER_COMPLAINT
        elif own and not is_code(own[-1]):
            # The test's own callback raised: these frames only carried the bad value to it.
            certainty = _CALLBACK
        elif inward and failure.kind in _KINDS_WITH_A_PLACE:
            scores[inward[0]] = _CERTAIN
        for depth, place in enumerate(dict.fromkeys(inward)):
            scores[place] = max(scores.get(place, 0), certainty * decay**depth)
    return scores


def quoted_lines(failure: TestResult) -> dict[Frame, str]:
    """The source line of each repo frame, where Python's or pytest's traceback quotes it."""
    quoted: dict[tuple[str, int], str] = {}
    marked = ""
    for match in _TRACEBACK_LINE.finditer(failure.details):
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


# Descriptions. Each error is trimmed to what its kind needs, with a hint (after PyCapsule).

_HINTS = {
    "assertion": "The code ran, but its result is not what the test expects. Find where they part.",
    "name": "A name is not defined there. Check its spelling, its scope and the imports.",
    "recursion": "The recursion is endless or too deep. Check the base case, and the depth.",
    "timeout": "The test did not finish. Look for a loop that never ends or a wait in vain.",
    "limit": "The test took its process down. Look for growth without bound, or a hard exit.",
    "syntax": "The file does not parse. The slip is at the last frame, or just before it.",
    "compile": "The code does not compile, so no test ran. Start with the first error.",
    "import": "An import failed, so the tests did not run. Check the code that runs on import.",
    "doctest": "An example in the documentation gives another result. Find where they part.",
    "check": "This command must exit with 0. Fix every finding in the code: a suppression "
    "or a change to the tool's settings is refused.",
    "other": "Work out which value raised this, and whether the code there should handle it.",
}
_STYLES = {
    "AssertionError": "assertion",
    "Failed": "assertion",
    "NameError": "name",
    "UnboundLocalError": "name",
    "RecursionError": "recursion",
    "Timeout": "timeout",
    "CompileError": "compile",
    "ImportError": "import",
    "ModuleNotFoundError": "import",
}
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_WRITTEN_ESCAPE = re.compile(r"\\(?:x1[bB]|033|u001[bB])")
_INVISIBLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\xa0\xad\u200b-\u200f\u2028-\u202e\ufeff]")
_ERROR_LINE = re.compile(r"^E {3}(.*)", re.MULTILINE)
_QUOTED_CODE = re.compile(r" *+(?:\d*+ ?\||\d++ [-+] |$)")
_LINE_CHARACTERS = 200
_MOST_IN_FULL = 5
_MOST_FRAMES = 12
_MOST_TWINS = 3
_LEAST_TOKENS_EACH = 200
_MESSAGE_TOKENS = 600
_OUTPUT_TOKENS = 150


def one_line(failure: TestResult) -> str:
    """The error's kind and the start of its message, without the test's id."""
    return _shorten(_error(failure).partition("\n")[0])


def describe_failures(failures: Sequence[TestResult], tokens: int, *, terse: bool = False) -> str:
    """Plain text, not yet fenced. Failures that do not fit in full get a line, or are counted."""
    twins: dict[tuple[object, ...], list[TestResult]] = {}
    for failure in failures:
        inner = [frame for frame in failure.frames if frame.in_repo][-1:]
        twins.setdefault((failure.check and failure.id, one_line(failure), *inner), []).append(
            failure
        )
    distinct = list(twins.values())
    in_full = max(1, min(len(distinct), _MOST_IN_FULL, tokens // _LEAST_TOKENS_EACH))
    rest = [failure for same in distinct[in_full:] for failure in same]
    room = tokens - (tokens // 6 if rest else 0)

    parts: list[str] = []
    hinted = {"assertion", "doctest", "other"} if terse else set()  # These say nothing new.
    for number, same in enumerate(distinct[:in_full]):
        style = _style(same[0])
        hint = "" if style in hinted else f"Hint: {_HINTS[style]}"
        hinted.add(style)
        parts.append(_describe(same, hint, room // (in_full - number) - 1))
        room -= estimate_tokens(parts[-1]) + 1
    if rest:
        parts.append(list_failures(rest, room + tokens // 6))
    return clip("\n\n".join(parts), tokens)


def list_failures(failures: Sequence[TestResult], tokens: int) -> str:
    """A line for each failure that fits, then a count of the others."""
    lines: list[str] = []
    room = tokens - estimate_tokens(f"... and {len(failures)} more failing")
    for failure in failures:
        line = f"FAILED {_shorten(failure.id)} - {one_line(failure)}"
        room -= estimate_tokens(line + "\n")
        if room < 0:
            lines.append(f"... and {len(failures) - len(lines)} more failing")
            break
        lines.append(line)
    return clip("\n".join(lines), tokens)


def _describe(same: Sequence[TestResult], hint: str, tokens: int) -> str:
    """The id, the frames and the error come first; the extras get what room is left."""
    failure = same[0]
    title = f"FAILED {_shorten(failure.id)}"
    room = tokens - estimate_tokens(title) - 3
    if failure.check:
        hint = hint if estimate_tokens(hint) < room // 3 else ""
        findings = _findings(failure, room - estimate_tokens(hint) - 1)
        return "\n".join(filter(None, [title, findings, hint]))
    error = _error(failure)
    frames = _frames(failure, room - min(estimate_tokens(error), room // 3))
    room -= estimate_tokens(frames)
    extras = [hint, _twins(same[1:])]
    kept_for_extras = min(sum(map(estimate_tokens, extras)) + 2, room // 3)
    error = clip(error, min(_MESSAGE_TOKENS, room - kept_for_extras))
    room -= estimate_tokens(error)

    parts = [title, frames, error]
    if failure.output.strip() and _style(failure) not in ("name", "syntax", "recursion"):
        extras.append("It printed:\n" + _plain(clip(failure.output, _OUTPUT_TOKENS)).strip())
    for extra in filter(None, extras):
        if (cost := estimate_tokens(extra + "\n")) <= room:
            parts.append(extra)
            room -= cost
    return "\n".join(filter(None, parts))


def _findings(check: TestResult, tokens: int) -> str:
    """All of the output if it fits. Else it loses the quoted code, which is shown anyway."""
    output = _plain(check.details or check.message)
    if estimate_tokens(output) > tokens:
        output = "\n".join(line for line in output.split("\n") if not _QUOTED_CODE.match(line))
    return clip(output, tokens)


def _style(failure: TestResult) -> str:
    if failure.check:
        return "check"
    if failure.kind in SYNTAX_KINDS:
        return "syntax"
    style = _STYLES.get(failure.kind, "limit" if failure.kind in LIMIT_KINDS else "other")
    if style in ("assertion", "other") and (failure.collection or failure.doctest):
        return "import" if failure.collection else "doctest"
    return style


def _error(failure: TestResult) -> str:
    message = failure.message.strip() or "\n".join(_ERROR_LINE.findall(failure.details))
    if failure.doctest or not (message or failure.frames):
        # Only the runner's output has the example with what was expected and what came.
        details = failure.details.strip()
        message = message if details in message else f"{message}\n{details}"
    # Colour is the runner's decoration, unless the test spells out such codes and compares them.
    compares_codes = _WRITTEN_ESCAPE.search(message) or _WRITTEN_ESCAPE.search(failure.details)
    message = (_escaped if compares_codes else _plain)(clip(message, 2 * _MESSAGE_TOKENS)).strip()
    if message.startswith(failure.kind):
        return message or "failed"
    return f"{failure.kind}: {message}" if message else failure.kind


def _frames(failure: TestResult, tokens: int) -> str:
    """Each repo frame once, and the library frame that raised. The middle ones go first."""
    quoted = quoted_lines(failure)
    frames = list(dict.fromkeys(frame for frame in failure.frames if frame.in_repo))
    if _style(failure) in ("name", "syntax"):
        frames = frames[-1:]
    elif _style(failure) == "other":
        frames += [frame for frame in failure.frames[-1:] if not frame.in_repo]
    entries = [
        _shorten(f"{frame.path}:{frame.line} in {frame.function}".removesuffix(" in "))
        + (f"\n    {_shorten(quoted[frame])}" if frame in quoted else "")
        for frame in frames
    ]
    shown = entries
    for inner in range(min(len(entries), _MOST_FRAMES) - 1, 0, -1):
        skipped = len(entries) - 1 - inner
        shown = [entries[0], *([f"({skipped} more)"] if skipped else []), *entries[-inner:]]
        if estimate_tokens("\n".join(shown)) <= tokens:
            break
    return clip("\n".join(shown), tokens)


def _twins(others: Sequence[TestResult]) -> str:
    if not others:
        return ""
    names = ", ".join(_shorten(other.id) for other in others[:_MOST_TWINS])
    more = f" and {len(others) - _MOST_TWINS} more" if len(others) > _MOST_TWINS else ""
    return f"The same error in: {names}{more}"


def _shorten(text: str) -> str:
    line = _plain(text[: 4 * _LINE_CHARACTERS]).replace("\n", " ").strip()
    return line if len(line) <= _LINE_CHARACTERS else line[: _LINE_CHARACTERS - 3] + "..."


def _plain(text: str) -> str:
    return _escaped(_TERMINAL_CODE.sub("", text.replace("\r\n", "\n")))


def _escaped(text: str) -> str:
    """A character that cannot be seen may be all that two compared strings differ in."""
    return _INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], text)
