"""The tests that CI's history shows to be flaky: red, and then green on the same code."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from itertools import islice

from selfdebug.bot.ci.test_names import match_tests
from selfdebug.bot.diagnosis.baseline import Baseline
from selfdebug.bot.github.errors import Refused
from selfdebug.bot.github.markers import Marker
from selfdebug.bot.github.pulls import our_closed_pulls
from selfdebug.bot.records.task import Failure, Task
from selfdebug.bot.triggers.context import Context
from selfdebug.bot.triggers.failures import read_failed_jobs
from selfdebug.bot.triggers.known_fixes import Item
from selfdebug.bot.triggers.runs import RED, Run, read_run, tests_a_branch

DAYS = 14
MOST_RUNS, MOST_READ = 300, 10
MOST_TESTS = 3
"""For one sweep, as each takes many runs."""
_MOST_IN_A_JOB = 5
"""A job in which more tests failed, and then passed, met an outage."""


def unsteady_in_ci(context: Context) -> tuple[Failure, ...]:
    """Those that failed most often first. One that we have fixed in that time is left out."""
    counts: Counter[str] = Counter()
    with suppress(Refused):  # Actions is off, or closed to this token.
        for run in islice(_red_then_green(context), MOST_READ):
            jobs = (job.report.failures for job in read_failed_jobs(context, run))
            counts.update(
                {f.test for failed in jobs if len(failed) <= _MOST_IN_A_JOB for f in failed}
            )
    closed = (
        our_closed_pulls(context.client, context.repo, context.default_branch) if counts else ()
    )
    since = _first_day(context)
    fixed = [
        test
        for pull in closed
        if pull.merged_at >= since and pull.marker and is_for_flaky_test(pull.marker)
        for test in pull.marker.tests
    ]
    failures = (Failure(test=test, message="") for test, _ in counts.most_common())
    return tuple(failure for failure in failures if not match_tests([failure], fixed))


def _first_day(context: Context) -> str:
    return (context.now - timedelta(DAYS)).date().isoformat()


def _red_then_green(context: Context) -> Iterator[Run]:
    """The red attempts, newest first. What a fork's code logs is never read unasked."""
    path = f"/repos/{context.repo}/actions/runs"
    items = context.client.pages(path, key="workflow_runs", created=f">={_first_day(context)}")
    passed = set()
    for run in map(Run.of, islice(items, MOST_RUNS)):
        # Two runs for one head of a pull request may have merged it with different bases.
        code = (run.workflow_id, run.event, run.id if run.event == "pull_request" else run.commit)
        red = None
        if run.conclusion == "success":
            passed.add(code)
            red = read_run(context, run.id, run.attempt - 1) if run.attempt > 1 else None
        elif code in passed:
            red = run
        if red and red.conclusion in RED and not run.from_fork and tests_a_branch(context, run):
            yield red


def with_unsteady(
    causes: Sequence[Item], unsteady: Sequence[Failure], baseline: Baseline
) -> list[Item]:
    """A flaky test that happened to fail every time here is still repaired as flaky."""
    ran = baseline.suite.passed | baseline.suite.failed
    shared = {test for cause in causes if len(cause.task.tests) > 1 for test in cause.task.tests}
    named = (test for failure in unsteady for test in sorted(match_tests([failure], ran)))
    tests = [t for t in dict.fromkeys(named) if t not in shared and t not in baseline.lacking]
    items = [_item(test) for test in tests[:MOST_TESTS]]
    taken = [replace(item.task, flaky=False) for item in items]
    return [*(cause for cause in causes if cause.task not in taken), *items]


def _item(test: str) -> Item:
    fingerprint = hashlib.sha256(f"flaky {test}".encode(errors="replace")).hexdigest()[:12]
    return Item(fingerprint=fingerprint, what=test, task=Task(tests=(test,), flaky=True))


def is_for_flaky_test(marker: Marker) -> bool:
    return any(_item(test).fingerprint == marker.fingerprint for test in marker.tests)
