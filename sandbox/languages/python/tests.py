"""Runs a repo's own test command in a sandbox, and tells what became of each test."""

import json
import re
import secrets
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Unpack

from selfdebug.sandbox.contract import (
    CommandRunner,
    Completed,
    CutShort,
    Limits,
    Recipe,
    Stop,
)
from selfdebug.sandbox.languages.contract import Framework
from selfdebug.sandbox.languages.python.report import Report, parse_report, with_dump
from selfdebug.sandbox.results import (
    MAX_ATTEMPTS,
    InOrder,
    RunOptions,
    SuiteRun,
    TestResult,
    joined,
    plain,
    worse,
)
from selfdebug.sandbox.seeds import Seeds, seeded

# The shell around a test command, which lets it run as it does in the user's checkout.

_ONE_RUNNER = re.compile(
    r"(?:PYTHONHASHSEED=\d+ )?(?:python[\d.]* -m (?:pytest|unittest|doctest)|pytest)\b[^;&|\n]*"
)

_RUN = 'command -v bash >/dev/null && exec bash -c "$1"; exec sh -c "$1"'

# Makefiles and scripts name the checkout's virtual environment, which is not part of the tree.
_LINK_VENV = """
for name in .venv venv; do [ -e $name ] || ln -s "$VIRTUAL_ENV" $name; done 2>/dev/null
"""

# `PYTHONPATH=src pytest`, in the command or in a Makefile, would drop the reporter.
# So stand-ins for the usual programs put it back, and then give way to the real ones.
# `uv run X` and its like would install, which takes a network; their stand-ins just run X.
_STAND_INS = r"""
if shims=$(mktemp -d); then
  for name in python python3 pytest py.test coverage; do
    command -v $name >/dev/null && printf '%s\n' '#!/bin/sh' "tools='$2'" \
      'PATH=${PATH%%"${0%/*}":*}${PATH#*"${0%/*}":}' \
      'case ":$PYTHONPATH:" in *":$tools:"*) ;; *)' \
      '  export PYTHONPATH="$tools${PYTHONPATH:+:$PYTHONPATH}"; esac' \
      'exec "${0##*/}" "$@"' >"$shims/$name"
  done
  for name in uv poetry pdm pipenv; do
    printf '%s\n' '#!/bin/sh' \
      '[ "$1" = run ] || { PATH=${PATH%%"${0%/*}":*}${PATH#*"${0%/*}":}; exec "${0##*/}" "$@"; }' \
      'while shift; do case $1 in' \
      '  -m | *.py) exec python "$@" ;;' \
      '  --directory) cd "$2" && shift ;;' \
      '  -p | --python | --with | --with-requirements | --extra | --group) shift ;;' \
      '  --only-group | --no-group | --project | --package | --env-file) shift ;;' \
      '  -*) ;;' \
      '  *) exec "$@" ;;' \
      'esac; done' >"$shims/$name"
  done
  chmod -R u+x "$shims" && PATH=$shims:$PATH
fi
"""


def is_one_runner(command: str) -> bool:
    return bool(_ONE_RUNNER.fullmatch(command.strip()))


def wrapped(command: str, tools: str) -> list[str]:
    """A command that is plainly one runner needs no help, and starts sooner without it."""
    script = _RUN if is_one_runner(command) else _LINK_VENV + _STAND_INS + _RUN
    return ["sh", "-c", script, "sh", command, tools]


_MIN_IMPORT_SECONDS = 10
_STOP_KINDS = {
    Stop.TIME: "Timeout",
    Stop.MEMORY: "OutOfMemory",
    Stop.PROCESSES: "TooManyProcesses",
    Stop.OUTPUT: "TooMuchOutput",
}
_STARTS_PROCESS = re.compile(r"fork|spawn|_execute_child|Popen")


class PythonTests(Framework):
    """pytest, unittest and doctest, which report through our own plug-in."""

    name = "pytest"
    coverage = warm = lists_tests = seeds = True

    def observe(self, sandbox: CommandRunner, recipe: Recipe) -> Completed:
        request = json.dumps({"key": "", "observe": True}).encode()
        return sandbox.run(["/bin/sh", "-c", recipe.test], request=request)

    def run(
        self,
        sandbox: CommandRunner,
        recipe: Recipe,
        limits: Limits,
        only: Collection[str] | None,
        **options: Unpack[RunOptions],
    ) -> SuiteRun:
        in_job = bool(recipe.steps)
        return run_tests(sandbox, recipe.test, limits, only=only, in_job=in_job, **options)


def run_tests(
    sandbox: CommandRunner,
    command: str,
    limits: Limits,
    *,
    only: Collection[str] | None = None,
    fail_fast: bool = False,
    coverage: bool = False,
    test_seconds: float | None = None,
    coverage_seconds: float = 10,
    skip: Collection[str] = (),
    is_shard: bool = False,
    run_seconds: float | None = None,
    most_tests: int | None = None,
    hurry: bool = False,
    until_wanted: bool = False,
    seeds: Seeds | None = None,
    in_job: bool = False,
) -> SuiteRun:
    """Run a shell command that starts pytest, unittest or doctest, once or several times.

    pytest's ids begin with the path from the repo's root, wherever the command runs. `only` takes
    ids of tests, or of what holds them: a class, a module, a folder or a collection failure.
    With `coverage`, tests run in the order of `only`, and none starts after `coverage_seconds`;
    without `only`, the rest then run untraced. After `run_seconds`, or from the start if a runner
    has `most_tests` or more, tests are only listed.
    """
    command = seeded(command, seeds or {})
    test_seconds = test_seconds or limits.test_seconds
    request = {
        "root": sandbox.root,
        "in_job": in_job,
        "only": None if only is None else list(only),
        "in_order": only is not None and (coverage or isinstance(only, InOrder)),
        "run_seconds": run_seconds,
        "most_tests": most_tests,
        "hurry": hurry,
        "until_wanted": until_wanted,
        "is_shard": is_shard,
        "fail_fast": fail_fast,
        "coverage_seconds": coverage_seconds if coverage else None,
        "test_seconds": test_seconds,
        "import_seconds": max(test_seconds, min(limits.test_seconds, _MIN_IMPORT_SECONDS)),
        "output_bytes": limits.output_mb << 20,
    }
    first = request | {"done": list(skip)}
    run, resumable = _attempt(sandbox, command, limits, first, limits.command_seconds)
    if only and any(t.collection and t.kind == "ModuleNotFoundError" for t in run.failures):
        # In the whole suite, loading another file may have put the module's folder on the path.
        loading = {"loads_all": True}
        whole = _attempt(sandbox, command, limits, first | loading, limits.command_seconds)
        if whole[0].complete and not run.failed <= whole[0].failed:
            request, (run, resumable) = request | loading, whole
    for _ in range(MAX_ATTEMPTS - 1):
        seconds_left = limits.command_seconds - run.seconds
        nothing_left = only is not None and run.results.keys() >= set(only)
        if not resumable or fail_fast or nothing_left or seconds_left < 1:
            break
        rest = request | {"done": [*skip, *run.results]}
        if run_seconds is not None:
            rest["run_seconds"] = run_seconds - run.seconds
        later, resumable = _attempt(sandbox, command, limits, rest, seconds_left)
        resumable = resumable and not later.results.keys() <= run.results.keys()
        run = joined(run, later)
    return run


def _attempt(
    sandbox: CommandRunner,
    command: str,
    limits: Limits,
    request: Mapping[str, object],
    seconds: float,
) -> tuple[SuiteRun, bool]:
    """One run of the command, and whether another could get past what cut it short."""
    key = secrets.token_bytes(16)
    try:
        completed = sandbox.run(
            ["/bin/sh", "-c", command] if request["in_job"] else wrapped(command, sandbox.tools),
            # A job's own Python brings the reporter.
            env={} if request["in_job"] else {"PYTHONPATH": sandbox.tools},
            request=json.dumps({**request, "key": key.hex()}).encode(),
            seconds=seconds,
        )
    except BaseException as stop:
        if isinstance(stop.__cause__, CutShort):
            for test in parse_report(stop.__cause__.report, key).running:
                stop.add_note(f"{test.id} was still running")
        raise
    report = parse_report(completed.report, key)
    results = {name: _explained(result, report, limits) for name, result in report.results.items()}
    culprits = [result for result in results.values() if result.kind == "Crash"]
    # What a test started or allocated may outlive it, and break the cap while the next one runs.
    limit = completed.stopped
    cap = _STOP_KINDS[limit] if limit and limit is not Stop.TIME else None
    earlier = [result for result in results.values() if result.kind == cap]
    culprits += earlier
    for test in () if earlier else report.running:
        seconds_allowed = request["import_seconds" if test.collection else "test_seconds"]
        culprit = _cut_short(test, report, completed, limits, seconds_allowed)
        culprits.append(with_dump(culprit, report.unsigned, sandbox.root))
        results[test.id] = worse(results.get(test.id), culprits[-1])
    problem = _problem(report, completed, limits, culprits)
    run = SuiteRun(
        results=results,
        exit_code=completed.exit_code or report.status,
        output=plain(completed.output),
        seconds=completed.seconds,
        complete=not problem,
        problem=problem,
        out_of_time=completed.stopped is Stop.TIME,
        other_step_failed=bool(completed.exit_code) and not problem,
        coverage=report.coverage,
        shared_lines=report.shared_lines,
        unrun=report.unrun,
        seeds=report.seeds,
        reorderers=report.reorderers,
    )
    return run, bool(culprits) and not report.whole and completed.stopped is not Stop.TIME


def _over(stop: Stop, limits: Limits) -> str:
    return {
        Stop.TIME: f"ran past the command's {limits.command_seconds:g} s (limits.command_seconds)",
        Stop.MEMORY: f"needed more than {limits.memory_mb} MB of memory (limits.memory_mb)",
        Stop.PROCESSES: f"started more than {limits.processes} processes (limits.processes)",
        Stop.OUTPUT: f"printed more than {limits.output_mb} MB (limits.output_mb)",
    }[stop]


def _hung(seconds: object) -> str:
    return f"did not finish within {seconds:g} s (limits.test_seconds)"


def _with_cause(test: TestResult, kind: str, what: str) -> TestResult:
    return replace(test, kind=kind, message=f"The {'import' if test.collection else 'test'} {what}")


def _explained(result: TestResult, report: Report, limits: Limits) -> TestResult:
    """Name the limit behind a failure, also where it arrived as an ordinary exception."""
    if result.id in report.allowed_seconds and result.kind == "Timeout":
        return _with_cause(result, "Timeout", _hung(report.allowed_seconds[result.id]))
    if result.kind == "Crash":
        return _with_cause(result, "Crash", f"ended the test runner with {result.message}")
    stop = _limit_behind(result)
    return _with_cause(result, _STOP_KINDS[stop], _over(stop, limits)) if stop else result


def _limit_behind(result: TestResult) -> Stop | None:
    if result.kind == "TooMuchOutput":
        return Stop.OUTPUT
    if result.kind == "MemoryError" or result.message.startswith("[Errno 12]"):
        return Stop.MEMORY
    no_process = result.kind == "BlockingIOError" and _STARTS_PROCESS.search(result.details)
    return Stop.PROCESSES if no_process or result.message == "can't start new thread" else None


def _cut_short(
    test: TestResult, report: Report, completed: Completed, limits: Limits, allowed: object
) -> TestResult:
    test = replace(test, output=plain(completed.output[-4000:]))
    if report.unsigned.startswith("Timeout ("):
        return _with_cause(test, "Timeout", _hung(allowed))
    stop = completed.stopped or (Stop.MEMORY if "\nMemoryError" in test.output else None)
    if stop:
        return _with_cause(test, _STOP_KINDS[stop], _over(stop, limits))
    fatal = re.match(r"Fatal Python error: (.{1,80})", report.unsigned)
    return _with_cause(
        test, "Crash", f"ended the test runner ({plain(fatal[1]) if fatal else 'exit'})"
    )


def _problem(
    report: Report, completed: Completed, limits: Limits, culprits: list[TestResult]
) -> str:
    if culprits:
        cause = culprits[0].message.partition("\n")[0][:300]
        return f"{cause}: {plain(culprits[0].id)[:300]}."
    if completed.stopped:
        return f"The test command {_over(completed.stopped, limits)}."
    if report.unsigned:
        return "The test report was changed or damaged while the tests ran."
    if report.whole:
        return ""
    lines = [line.strip() for line in plain(completed.output[-4000:]).splitlines() if line.strip()]
    printed = next(
        (line for line in reversed(lines) if "error" in line.lower()), "".join(lines[-1:])
    )
    how = f"exit code {completed.exit_code or report.status}" + (
        f": {printed[:200]}" if printed else ""
    )
    if not report.runners:
        return f"The test command started no pytest, unittest or doctest ({how})."
    return f"The test runner stopped before its end ({how})."
