"""Says what went wrong in a step, other than its tests, from the end of its output."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from selfdebug.bot.ci.logs.build_tools import failed_task
from selfdebug.bot.ci.logs.findings import MAX_MESSAGE, Trouble
from selfdebug.bot.ci.logs.lines import shortened
from selfdebug.bot.ci.logs.parser import ERROR_WORD, EXCEPTION, WORKSPACE, Excerpt, python_error
from selfdebug.bot.ci.logs.workflow_faults import workflow_fault

_WIDTH = 500
_GATE_LINES = 40
_HEADLINES = {
    Trouble.CANCELLED: "The job was cancelled",
    Trouble.TIMEOUT: "The job ran out of time",
    Trouble.INFRASTRUCTURE: "The CI machine or the network failed",
    Trouble.PERMISSION: "The job lacks a permission or a credential",
    Trouble.WORKFLOW: "The workflow is outdated or wrong",
    Trouble.GATE: "The job only reports that another one failed",
    Trouble.AUDIT: "An audit found a vulnerable dependency",
    Trouble.COVERAGE: "Coverage is below its threshold",
    Trouble.INSTALL: "Installing failed",
    Trouble.BUILD: "The build failed",
    Trouble.LINT: "A lint or format check failed",
    Trouble.TYPES: "The type check failed",
    Trouble.CRASH: "The process crashed",
    Trouble.STARTUP: "The command stopped before any test ran",
    Trouble.UNKNOWN: "The log does not show a failed test or a known cause",
}

# The first sign that is found wins. These cut a test run short, so they count beside failures.
_INTERRUPTIONS = (
    (
        Trouble.INFRASTRUCTURE,
        r"runner has received a shutdown signal|lost communication with the server"
        r"|^(?![E>] ).*(?:No space left on device|not enough space on the disk)",
    ),
    (
        Trouble.TIMEOUT,
        r"has exceeded the maximum execution time|^##\[error\].*has timed out"
        r"|No output has been received in the last|exceeded the maximum time limit"
        r"|^panic: test timed out|^##\[error\]Process completed with exit code 124\.",
    ),
    (Trouble.CANCELLED, r"^(?:##\[error\]|Error: )The (?:operation|run|job) was cancell?ed"),
)
# A test run that printed its totals has outlived these.
_CRASHES = (
    (Trouble.TIMEOUT, r"\+{3} Timeout \+{3}"),
    (
        Trouble.CRASH,
        r"(?:Fatal Python error|Windows fatal exception): |Segmentation fault|\(core dumped\)"
        r"|\d Killed\b|^Killed$|heap out of memory|\(signal: \d+, SIG|forked VM terminated"
        r"|^INTERNALERROR> [\w.]+(?:Error|Exception)|exit code (?:13[4679]|-11)\b",
    ),
)
_NETWORK = (
    r"Temporary failure (?:in name resolution|resolving)|Could not resolve host|EAI_AGAIN"
    r"|ECONNRESET|ETIMEDOUT|Connection (?:timed out|reset)|Read timed out|i/o timeout"
    r"|Network is unreachable|TLS handshake timeout|toomanyrequests|rate limit exceeded"
    r"|\b(?:50[0234]|429):? (?:Server Error|Bad Gateway|Service Un|Gateway Time|Too Many|Internal)"
    r"|(?:HTTP error|HTTP Error|returned error:|HTTP response:|status code:?) (?:50[0234]|429)"
    r"|Failed to download action|unexpected disconnect|CondaHTTPError|error sending request"
)
_CAUSES = (
    (
        Trouble.COVERAGE,
        r"Required test coverage of .* not reached|Coverage failure: total of"
        r"|[Cc]overage (?:threshold )?for \w+ .*(?:not met|does not meet)",
    ),
    (
        Trouble.INSTALL,
        r"^\s*(?:ERROR|error): (?:Could not (?:find a version|install|build wheels|open req)"
        r"|No matching distribution|Cannot install|ResolutionImpossible|Failed (?:build|to build)"
        r"|metadata-generation-failed|subprocess-exited-with-error|Package .* requires a different"
        r"|Invalid requirement|The lockfile at|Command errored out|Failed to (?:prepare|install))"
        r"|No solution found when resolving|version solving failed"
        r"|\xd7 Failed to (?:build|download)|^npm (?:ERR!|error) code E(?:RESOLVE|404|TARGET|USAGE)"
        r"|pyproject.toml changed significantly|ResolvePackageNotFound|PackagesNotFoundError"
        r"|Could not solve for environment"
        r"|ERR_PNPM_(?!RECURSIVE)|^E: (?:Unable to locate|Failed to fetch|Package )"
        r"|Could not resolve dependencies|^##\[error\].*[Vv]ersion .* (?:was )?not found",
    ),
    (
        Trouble.TYPES,
        r"\.pyi?:\d+(?::\d+)?:? (?:- )?error: |error TS\d+:|^Found \d+ errors? in \d+ files? \("
        r"|^error\[(?:unresolved|invalid)-[a-z-]+\]",
    ),
    (
        Trouble.BUILD,
        r"^error\[E\d+\]|^\S+\.go:\d+:\d+: (?:undefined|cannot|syntax error)|\[build failed\]"
        r"|\.(?:c|cc|cpp|h|hpp|java|swift):\d+(?::\d+)?: (?:fatal )?error"
        r"|\[ERROR\] \S+\.java:\[\d|undefined reference to|^CMake Error",
    ),
    (
        Trouble.LINT,
        r"^\S+:\d+:\d+: [A-Z]{1,5}\d{3,4}\b|^[A-Z]{1,5}\d{3,4} (?:\[\*\] )?[A-Z`]"
        r"|^[Ww]ould reformat|[Pp]lease run .*(?:prettier|fmt|format|lint)"
        r"|would be reformatted|Imports are incorrectly sorted|^\s+\d+:\d+\s+error\s"
        r"|^✖ \d+ problems?|Code style issues found|^Diff in \S+|clippy::|\.{5}Failed$"
        r"|^Found \d+ errors?\.$|^\S+\.go:\d+(?::\d+)?: .* \(\w+\)$",
    ),
    (
        Trouble.BUILD,
        r"^error: could not compile|Compilation failed|ninja: build stopped"
        r"|Failed to compile|^Sphinx error|^Warning, treated as error|^sphinx\.errors\.",
    ),
    (Trouble.AUDIT, r"^(?:Found )?[1-9]\d* (?:known )?vulnerabilit(?:y|ies) (?:found|in )"),
)
_STARTUP = (
    r"^ImportError while loading conftest|: error: unrecognized arguments|: command not found"
    r"|^ERROR: (?:file or directory )?not found|No module named|no tests ran in|^NO TESTS RAN"
    r"|^Error: Cannot find module|^No tests found|InterpreterNotFound|^Traceback \(most recent"
    r"|is not recognized as|: not found$|line \d+: \S+: No such file or directory$"
)
_NOT_INSTALLED = re.compile(r": ([\w.+-]{1,60}): (?:command )?not found$")
_TOOLS = (
    (Trouble.TYPES, r"\b(?:mypy|pyright|tsc|type-?check)\b"),
    (
        Trouble.LINT,
        r"(?i:lint\b|checkstyle|spotless|spotbugs|(?<![=-]-)format)"
        r"|\b(?:ruff|flake8|black|isort|prettier|pre-commit|fmt|clippy|codespell|pmd)\b",
    ),
    (Trouble.INSTALL, r"\b(?:install|sync|npm ci)\b|/setup-"),
    (Trouble.BUILD, r"\b(?:build|compile)\b"),
)
_GATE = re.compile(r"""["'](?:failure|cancelled)["']|re-actors/alls-green""")
_WITH_REASON = re.compile(ERROR_WORD.pattern + r"[^:]{0,40}: +[^\d\s]")
_IN_WORKSPACE = re.compile(f"(?:{WORKSPACE.pattern})/")
_LEVEL = re.compile(r"^(?:##\[error\]|\[(?:ERROR|INFO|WARNING)\]|> )\s*| -> \[Help \d+\]$")
_CHAINED = "The above exception was the direct cause"
_EPILOGUE = re.compile(
    r"(?:Error: )?Process completed|The command \"|error Command failed|info Visit"
    r"|make(?:\[\d+\])?: \*\*\*|Done\. Your build|npm (?:ERR!|error)|nox > | ?ELIFECYCLE"
)


@dataclass(frozen=True)
class Diagnosis:
    trouble: Trouble
    key_line: str
    details: str
    advice: str = ""

    @property
    def sentence(self) -> str:
        quoted = shortened(_plain(self.key_line), MAX_MESSAGE)
        return _HEADLINES[self.trouble] + (f": {quoted}" if quoted else "")


def interruption(output: Sequence[str], *, tests_finished: bool) -> Diagnosis | None:
    lines = [line[:_WIDTH] for line in output]
    return _first_sign(lines[-60:], _INTERRUPTIONS) or (
        None if tests_finished else _first_sign(lines, _CRASHES)
    )


def diagnose(output: Sequence[str], script: str, *, tests_finished: bool) -> Diagnosis:
    """The cause of a step's failure when no test failed."""
    if found := interruption(output, tests_finished=tests_finished):
        return found
    lines = [shortened(line.removeprefix("##[error]"), _WIDTH) for line in output]
    lines = [line for line in lines if not line.startswith("##[")]
    task = failed_task(lines)
    lines = list(task.lines) if task else lines
    annotations = [line for line in output[-5:] if line.startswith("##[")]
    found = _first_sign(lines, _CAUSES) or _first_sign(annotations, _CAUSES)
    if found is None or found.trouble is Trouble.INSTALL:
        if fault := workflow_fault(marked := [line[:_WIDTH] for line in output], script):
            trouble, number, advice = fault
            return Diagnosis(trouble, marked[number], _around(marked, number), advice)
        if _GATE.search(script) and len(lines) < _GATE_LINES:
            return Diagnosis(Trouble.GATE, "", "")
    if found and found.trouble is Trouble.INSTALL:
        # pip says only that a build failed; the compiler says why.
        compiler = _first_sign(lines, [sign for sign in _CAUSES if sign[0] is Trouble.BUILD])
        found = replace(compiler, trouble=Trouble.INSTALL) if compiler else found
    if task and found is None:
        reason = _with_reason(lines[task.reason :])
        key = f"{task.name}: {reason}" if task.name else reason
        is_lint = _tool(task.name) is Trouble.LINT
        kind = Trouble.LINT if is_lint else Trouble.BUILD
        return _outage([key]) or Diagnosis(kind, key, _around(lines, task.reason))
    # An outage makes installs fail, but a download that was retried explains no type error.
    if found is None or found.trouble is Trouble.INSTALL:
        found = _outage([*lines[-40:], found.key_line if found else ""]) or found
    if found is None:
        found = _first_sign(lines[-20:], _CRASHES) if tests_finished else _startup(lines)
    runs_tests = tests_finished or re.search(r"test|tox|nox", script)
    tool = Trouble.UNKNOWN if runs_tests else _tool(script)
    if found and found.trouble is Trouble.STARTUP and tool is Trouble.BUILD and not found.advice:
        return replace(found, trouble=tool)
    return found or _last_words(lines, tool)


def _tool(command: str) -> Trouble:
    return next((kind for kind, name in _TOOLS if re.search(name, command)), Trouble.UNKNOWN)


def _outage(lines: Sequence[str]) -> Diagnosis | None:
    # pip warns at each retry; only the last one shows that it gave up.
    final = [line for line in lines if not re.search(r"Retry\(total=[1-9]", line)]
    return _first_sign(final, [(Trouble.INFRASTRUCTURE, _NETWORK)])


def _startup(lines: Sequence[str]) -> Diagnosis | None:
    signs = [n for n, line in enumerate(lines) if re.search(_STARTUP, line)]
    # The complaint that comes with pytest's "no tests ran" says more than it does.
    signs = [n for n in signs if "no tests ran" not in lines[n]] or signs
    if not signs:
        return None
    starts = [n for n in signs if lines[n].startswith(("Traceback", "ImportError while"))]
    start = starts[-1] if starts else signs[-1]
    details = Excerpt(lines[start:]).text()
    raised = next(filter(EXCEPTION.match, reversed(lines[start:])), "")
    key = (python_error(details) or raised) if starts else ""
    if len(starts) > 1 and lines[start - 2].startswith(_CHAINED):
        cause = python_error("\n".join(lines[starts[-2] : start - 2]))
        key, details = f"{key} (from {cause})", Excerpt(lines[starts[-2] :]).text()
    missing = None if starts else _NOT_INSTALLED.search(lines[start])
    advice = f"Add a step that installs `{missing[1]}` before this one." if missing else ""
    return Diagnosis(Trouble.STARTUP, key or lines[start], details, advice)


def _first_sign(lines: Sequence[str], signs: Sequence[tuple[Trouble, str]]) -> Diagnosis | None:
    for trouble, sign in signs:
        search = re.compile(sign).search
        for number, line in enumerate(lines):
            if found := search(line):
                # A crash prints in the middle of a line of progress.
                in_progress = found[0].startswith(("Fatal", "+++"))
                key = line[found.start() :].strip("+ ") if in_progress else line
                key = _with_reason([key, *lines[number + 1 :]])
                return Diagnosis(trouble, key, _around(lines, number))
    return None


def _with_reason(lines: Sequence[str]) -> str:
    """The first line and, as long as one only leads up to the next, that too."""
    said: list[str] = []
    worded = (line for line in map(_plain, lines[:6]) if re.search(r"\w", line))
    for line in islice(worded, 3):
        said.append(line)
        if not line.endswith((":", "[")):
            break
    return " ".join(said)


def _plain(line: str) -> str:
    """Without the marks and the folder that take up the room of a short quote."""
    return _IN_WORKSPACE.sub("", _LEVEL.sub("", line.strip()))


def _around(lines: Sequence[str], number: int) -> str:
    return Excerpt(lines[max(0, number - 8) :][:70]).text()


def _last_words(lines: Sequence[str], trouble: Trouble) -> Diagnosis:
    said = [line for line in lines[-40:] if line.strip()]
    own = [line for line in said if not _EPILOGUE.match(line)] or said or [""]
    # A script's last complaint is often a mere count of the earlier ones.
    key = max(
        reversed(own),
        key=lambda line: (bool(_WITH_REASON.search(line)), bool(ERROR_WORD.search(line))),
    )
    return Diagnosis(trouble, key, Excerpt(lines[-40:]).text())
