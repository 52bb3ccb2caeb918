"""What CI knows of a failure: its failed jobs, how to repeat them, and what came before.

Logs and artifacts are untrusted.
"""

import base64
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice
from urllib.parse import quote

from selfdebug.bot.ci.failed_job import CIJob, is_repairable, logged_job, task_of
from selfdebug.bot.ci.logs.commands import find_test_commands
from selfdebug.bot.ci.logs.findings import Report, Trouble
from selfdebug.bot.ci.reports import combine, read_stream
from selfdebug.bot.ci.test_names import match_tests
from selfdebug.bot.ci.workflows.job import Known
from selfdebug.bot.ci.workflows.reader import read_job
from selfdebug.bot.ci.workflows.steps import PUBLISHES
from selfdebug.bot.config import Config
from selfdebug.bot.errors import ConfigError, GitHubError, SelfdebugError
from selfdebug.bot.github.checkout import Checkout, deepen_to
from selfdebug.bot.github.client import Json, TooLarge
from selfdebug.bot.github.commits import common_ancestor
from selfdebug.bot.github.errors import Refused
from selfdebug.bot.github.remote import Remote
from selfdebug.bot.records.run import RunRecord
from selfdebug.bot.records.task import Change, Green, Task
from selfdebug.bot.sanitize import single_line
from selfdebug.bot.triggers.context import Context
from selfdebug.bot.triggers.handover import MAX_BYTES
from selfdebug.bot.triggers.runs import (
    RED,
    Build,
    RedPull,
    Run,
    branch_tip,
    is_own_workflow,
    is_update,
    is_watched_workflow,
)
from selfdebug.sandbox.files import temporary_folder
from selfdebug.sandbox.languages.python.interpreters import HostPythons, satisfies
from selfdebug.sandbox.languages.registry import LANGUAGES

MAX_LOGS = 20
MAX_ARTIFACTS = 10
MAX_ARTIFACT_BYTES = 20 * 2**20
_PYTHON_RUNNERS = ("", "pytest", "unittest", "doctest")
_OTHER_RUNNERS = {name for language in LANGUAGES for name in language.ci.log_runners}
_CUT_SHORT = (Trouble.TIMEOUT, Trouble.CRASH, Trouble.STARTUP)
_LIKELY_RESULTS = re.compile(r"unit|test|result|report", re.IGNORECASE)
_OUT_OF_TIME = {
    "timed_out": "The job ran out of time",
    "cancelled": "The job was cancelled, or ran out of time",
}
_SYSTEMS = {"windows": "Windows", "macos": "macOS"}
_RUNS_OF_A_COMMIT = 50
_JOBS_NAMED = 10
CANCELLED = "it was cancelled"
_TESTS_COMPARED = 200
_RUNS_SEARCHED = 30
_MAX_DESCRIPTION = 20_000

# What each failed job says, from its log or else from JUnit artifacts.


@dataclass(frozen=True, kw_only=True)
class FailedJob:
    """One job that did not pass."""

    name: str
    system: str = "Linux"
    report: Report = field(default_factory=Report)
    unread: str = ""
    """Why its log was not read."""
    barred: str = ""
    """A sentence on why it is not run here, whatever failed in it."""

    @property
    def is_test_failure(self) -> bool:
        """Tests that we can run failed; or their command hung or died before it could name one."""
        report = self.report
        if self.barred:
            return False
        if report.failures:
            is_known = report.runner in _OTHER_RUNNERS and bool(report.step)
            return is_known or report.runner in _PYTHON_RUNNERS
        return bool(report.test_command) and report.trouble in _CUT_SHORT

    @property
    def is_step_failure(self) -> bool:
        """Any other step failed that can be judged here, by its exit code if by nothing else."""
        report = self.report
        can_run = bool(report.failures and report.step) or is_repairable(report)
        return can_run and self.system == "Linux" and not (self.barred or self.is_test_failure)

    @property
    def command(self) -> str:
        """The one that failed, as far as the log shows it."""
        report = self.report
        return (self.is_test_failure and report.test_command) or report.step or report.action

    @property
    def says(self) -> str:
        said = single_line(self.unread or self.report.summary, 400).rstrip(".")
        return f"{self.name}: {said}"


def read_failed_jobs(
    context: Context, run: Run, jobs: Sequence[Json] | None = None
) -> list[FailedJob]:
    """By default, of all the jobs of the run's attempt."""
    if jobs is None:
        path = f"/repos/{context.repo}/actions/runs/{run.id}/attempts/{run.attempt}/jobs"
        jobs = list(context.client.pages(path, key="jobs"))
    red = [job for job in jobs if job.get("conclusion") in RED]
    cancelled = [job for job in jobs if job.get("conclusion") == "cancelled"]
    if not red:  # A job that outlives its `timeout-minutes` shows as cancelled.
        red, cancelled = cancelled, []
    red.sort(key=lambda job: _bare(job).system != "Linux")
    failed_jobs = [_read_job(context, job) for job in red[:MAX_LOGS]]
    if any(map(_is_silent, failed_jobs)) and (results := combine(_artifact_reports(context, run))):
        failed_jobs = [
            _with_results(failed, results) if _is_silent(failed) else failed
            for failed in failed_jobs
        ]
    elif any(failed.report.failures for failed in failed_jobs):
        reports = list(islice(_artifact_reports(context, run, likely_only=True), MAX_LOGS))
        failed_jobs = [_with_passes(failed, reports) for failed in failed_jobs]
    read = cache(lambda path: workflow_file(context, path, run.commit))
    failed_jobs = [replace(job, barred=_barred(job, run, read)) for job in failed_jobs]
    too_many = f"only the logs of {MAX_LOGS} jobs are read"
    failed_jobs += [_bare(job, too_many) for job in red[MAX_LOGS:]]
    return failed_jobs + [_bare(job, CANCELLED) for job in cancelled]


def _barred(failed: FailedJob, run: Run, read: Callable[[str], bytes]) -> str:
    """Found from the workflow alone, so that nothing is cloned or built for such a job."""
    if not (failed.is_test_failure or failed.is_step_failure):
        return ""
    known = Known(
        job=failed.name,
        event=run.event,
        script=failed.report.step or failed.report.action,
        read=lambda path: read(path).decode(errors="replace"),
    )
    try:
        job = read_job(read(run.path), run.path, known)
    except ConfigError:
        return ""
    # Tests may still run by the config's command, or by the log's.
    skips = [step.skip for step in job.steps if step.was_red and failed.is_step_failure]
    if PUBLISHES in (job.skip, *skips):
        return f"selfdebug never runs it, as {PUBLISHES}."
    needs = next((skip for skip in skips if re.match(r"it needs (?:secrets|github)\.", skip)), "")
    return needs and f"selfdebug cannot run that step, as {needs}; check that it is set and valid."


def _bare(job: Json, unread: str = "") -> FailedJob:
    labels = " ".join(map(str, job.get("labels") or ())).lower()
    system = next((name for word, name in _SYSTEMS.items() if word in labels), "Linux")
    return FailedJob(
        name=single_line(job.get("name") or "a job", 200), system=system, unread=unread
    )


def _read_job(context: Context, job: Json) -> FailedJob:
    failed = _bare(job)
    context.observer.say(f"Reading the log of {failed.name}")
    report = _fetch(context, f"jobs/{job['id']:d}/logs", "its log", MAX_BYTES)
    if isinstance(report, str):
        return replace(failed, unread=report)
    ending = _OUT_OF_TIME.get(job.get("conclusion") or "")
    if ending and report.trouble is Trouble.CANCELLED:
        summary = report.summary if report.failures else ending
        report = replace(report, trouble=Trouble.TIMEOUT, summary=summary)
    return replace(failed, report=report)


def _fetch(context: Context, path: str, name: str, max_bytes: int) -> Report | str:
    """The report, or why there is none. One file at a time is on disk, and none in memory."""
    with temporary_folder() as folder:
        file = folder / "download"
        try:
            context.client.download(f"/repos/{context.repo}/actions/{path}", file, max_bytes)
            with file.open("rb") as stream:
                return read_stream(stream, name)
        except Refused as refusal:
            if refusal.status not in (404, 410):
                raise
            fate = "has expired" if refusal.status == 410 else "is lost"
            return f"{name} {fate}; run the workflow again"
        except SelfdebugError as error:
            if isinstance(error, GitHubError) and not isinstance(error, TooLarge):
                raise
            return str(error)


def _is_silent(failed: FailedJob) -> bool:
    return not failed.report.failures and failed.report.trouble in (None, Trouble.UNKNOWN)


def _artifact_reports(context: Context, run: Run, *, likely_only: bool = False) -> Iterator[Report]:
    path = f"/repos/{context.repo}/actions/runs/{run.id}/artifacts"
    usable = [
        artifact
        for artifact in context.client.pages(path, key="artifacts")
        if not artifact.get("expired") and artifact["size_in_bytes"] <= MAX_ARTIFACT_BYTES
    ]
    if likely_only:
        usable = [each for each in usable if _LIKELY_RESULTS.search(each.get("name") or "")]
    usable.sort(key=lambda a: (not _LIKELY_RESULTS.search(a.get("name") or ""), -a["id"]))
    for artifact in usable[:MAX_ARTIFACTS]:
        path = f"artifacts/{artifact['id']:d}/zip"
        report = _fetch(context, path, "an artifact", MAX_ARTIFACT_BYTES)
        if isinstance(report, Report) and report.failures:
            yield report


def _with_results(failed: FailedJob, results: Report) -> FailedJob:
    """An artifact may name tests, but has no say in the command or the commit."""
    report = replace(
        failed.report, failures=results.failures, summary=results.summary, trouble=None
    )
    return _with_passes(replace(failed, report=report, unread=""), [results])


def _with_passes(failed: FailedJob, reports: Sequence[Report]) -> FailedJob:
    """From the JUnit report that names the same failures as the job's log."""
    failures = failed.report.failures
    for junit in reports:
        named = match_tests(failures, (failure.test for failure in junit.failures))
        if junit.passed and failures and len(named) == len(junit.failures):
            report = replace(failed.report, passed=junit.passed, passed_first=junit.passed_first)
            return replace(failed, report=report)
    return failed


def versions_of_job(context: Context, run: Run, name: str) -> tuple[str, ...]:
    """What the run's job of that name installed; with no name, its likeliest job of tests."""
    path = f"/repos/{context.repo}/actions/runs/{run.id}/attempts/{run.attempt}/jobs"
    jobs = [job for job in context.client.pages(path, key="jobs") if name in ("", _bare(job).name)]
    jobs.sort(key=lambda job: (_bare(job).system != "Linux", "test" not in _bare(job).name.lower()))
    return _read_job(context, jobs[0]).report.versions if jobs else ()


# What it takes to see the same failure here.


@dataclass(frozen=True, kw_only=True)
class CiFailure:
    """What the jobs that ran one command, and failed in the same tests, have to say."""

    task: Task
    """Names no test if CI's command is a check, or hung or died first."""
    config: Config
    """The repo's config, with CI's Python where it sets none."""
    job: CIJob | None = None
    merge_into: str = ""
    """The commit into which CI merged the head, if it did."""
    notes: tuple[str, ...] = ()
    failed: FailedJob
    """Of those jobs, the one that is most like this machine."""


def ci_for_pull(context: Context, pull_json: Json) -> CiFailure | None:
    """What the latest failed run of a PR's head says of failed tests, or else of a check."""
    pull, seen, checks = RedPull.of(pull_json), set[tuple[int, str]](), list[CiFailure]()
    path = f"/repos/{context.repo}/actions/runs"
    try:
        items = context.client.pages(path, key="workflow_runs", head_sha=pull.head)
        for run in map(Run.of, islice(items, _RUNS_OF_A_COMMIT)):
            kind = (run.workflow_id, run.event)
            if kind in seen or run.event not in ("push", "pull_request"):
                continue
            seen.add(kind)
            counts = run.conclusion in RED and not is_own_workflow(context, run)
            failed_jobs = (
                read_failed_jobs(context, run)
                if counts and is_watched_workflow(context, run)
                else []
            )
            for failure in failures_of(context, run, pull, failed_jobs):
                if failure.failed.is_test_failure:
                    return failure
                checks.append(failure)
    except Refused as refusal:
        if refusal.status not in (403, 404):  # Actions is off, or closed to this token.
            raise
    return next(iter(checks), None)


def failures_of(
    context: Context, run: Run, pull: RedPull | None, failed_jobs: Sequence[FailedJob]
) -> list[CiFailure]:
    """One for each way in which jobs failed; those likeliest to be reproduced come first."""
    tested = [failed for failed in failed_jobs if failed.is_test_failure or failed.is_step_failure]
    if not tested:
        return []
    pythons = HostPythons(context.settings.environ, ())
    versions = {failed.report.python for failed in tested} - {""}
    at_hand = {version for version in versions if any(pythons.matching(version))}

    def unlikeness(failed: FailedJob) -> tuple[int, ...]:
        report = failed.report
        lacks = (failed.system != "Linux", not failed.command, report.python not in at_hand)
        return failed.is_step_failure, *lacks, -len(report.failures)

    alike: dict[tuple[str, frozenset[str]], list[FailedJob]] = {}
    for failed in sorted(tested, key=unlikeness):
        command = _own_test(context.config, failed) or failed.command
        tests = frozenset(each.test for each in failed.report.failures)
        alike.setdefault((command, tests), []).append(failed)
    merge_into, notes = _merged_base(context, run, pull, tested)
    trusted = workflow_file(context, run.path) if run.from_fork else b""
    failures = []
    for failed, *others in alike.values():
        config, lacking = _config(context.config, failed, failed.report.python in at_hand)
        # CI's command starts from the repo's root.
        command = failed.command.removeprefix(f"cd {config.directory} && ")
        job = CIJob(
            workflow=run.path,
            name=failed.name,
            event=run.event,
            started=run.started,
            script=failed.report.step or failed.report.action,
            command="" if failed.is_step_failure else command,
            check=failed.report.step if failed.is_step_failure else "",
            env=logged_job(failed.report).env,
            also_red=tuple(other.name for other in others),
            trusted_workflow=trusted,
        )
        task = task_of(failed.report)
        if task.step and failed.is_step_failure:  # Its tests' ids are of a runner we cannot watch.
            step = replace(task.step, kind=task.step.kind or Trouble.UNKNOWN)
            task = replace(task, reported=(), step=replace(step, summary=failed.report.summary))
        failures.append(
            CiFailure(
                task=task,
                config=config,
                job=job,
                merge_into=merge_into,
                notes=notes + lacking,
                failed=failed,
            )
        )
    return failures


def lacks_python(failed: FailedJob) -> str:
    return f"CI ran Python {failed.report.python}, which could not be used here, so another was."


def not_red_here(failure: CiFailure, red: frozenset[str]) -> tuple[str, ...]:
    """A note, if only some of the tests that CI names were reproduced."""
    reported = failure.task.reported[:_TESTS_COMPARED]
    others = [each.test for each in reported if not match_tests([each], red)]
    if len(others) in (0, len(reported)):
        return ()
    more = " and others" if len(others) > 3 else ""
    names = ", ".join(others[:3]) + more
    return (
        f"Red in {failure.failed.name}, but not steadily red here, and so left alone: {names}.",
    )


def unchecked(
    failed_jobs: Sequence[FailedJob], failure: CiFailure, record: RunRecord
) -> tuple[str, ...]:
    """A note on the jobs that this record's tests may be red in, and that it does not repeat."""
    if record.setting is None:
        return ()
    tests, named = record.cause.tests if record.cause else (), []
    for failed in failed_jobs:
        report = failed.report
        alike = report.failures == failure.task.reported and (
            failed.command == failure.failed.command
            if failure.failed.is_step_failure
            else failed.is_test_failure
        )
        if not (failed.unread or alike or match_tests(report.failures, tests)):
            continue
        differences = [
            failed.system if failed.system != "Linux" else "",
            "" if satisfies(record.setting.python, report.python) else f"Python {report.python}",
            "another command"
            * (report.test_command not in ("", failure.failed.report.test_command)),
            failed.unread.partition(";")[0],
        ]
        if any(differences):
            named.append(f"{failed.name} [{', '.join(filter(None, differences))}]")
    if not named:
        return ()
    more = f"; and {len(named) - _JOBS_NAMED} more" if len(named) > _JOBS_NAMED else ""
    return (
        f"The tests ran here on Python {record.setting.python}. "
        f"These jobs could not be checked: {'; '.join(named[:_JOBS_NAMED])}{more}.",
    )


def _own_test(own: Config, failed: FailedJob) -> str:
    """The config's `test`, unless it cannot show what failed in this job."""
    is_other_language = failed.command != failed.report.test_command
    if failed.is_step_failure or (is_other_language and find_test_commands(own.test, own.env)):
        return ""
    return own.test


def workflow_file(context: Context, path: str, commit: str = "") -> bytes:
    """By default, as the default branch has it. Empty if there is none."""
    if not re.fullmatch(r"\.github/workflows/[^/]+\.ya?ml", path):
        return b""
    at = {"ref": commit} if commit else {}
    file = context.client.find(f"/repos/{context.repo}/contents/{quote(path)}", **at)
    return base64.b64decode(file.get("content") or "") if isinstance(file, dict) else b""


def _config(own: Config, failed: FailedJob, python_at_hand: bool) -> tuple[Config, tuple[str, ...]]:
    config = own if failed.is_step_failure else own.overridden(test=_own_test(own, failed))
    if own.python or own.image or not failed.report.python:
        return config, ()
    if python_at_hand:
        return config.overridden(python=failed.report.python), ()
    return config, (lacks_python(failed),)


def _merged_base(
    context: Context, run: Run, pull: RedPull | None, failed_jobs: Sequence[FailedJob]
) -> tuple[str, tuple[str, ...]]:
    if run.event != "pull_request" or pull is None:
        return "", ()
    merges = (failed.report.merge for failed in failed_jobs if failed.report.merge)
    base = next((base for head, base in merges if head == run.commit), "")
    # A log can be forged, and must not bring in code that the base branch never had.
    if base and (base == pull.base_commit or _is_on_branch(context, base, pull.base)):
        return base, ()
    if not base and any(failed.report.tested == run.commit for failed in failed_jobs):
        return "", ()  # The workflow checks out the head itself.
    return pull.base_commit, (
        f"CI's log does not show a commit of {pull.base} that it merged with, so "
        f"{pull.base_commit[:7]} was used.",
    )


def _is_on_branch(context: Context, commit: str, branch: str) -> bool:
    tip = branch_tip(context, branch)
    if tip in ("", commit):
        return bool(tip)
    span = context.client.find(f"/repos/{context.repo}/compare/{commit}...{tip}", per_page=1)
    return bool(span) and span.get("status") == "ahead"


# How the failure came about: the pull request, and the last green run.


@dataclass(frozen=True, kw_only=True)
class Background:
    change: Change | None = None
    green: Green | None = None

    def on(self, task: Task) -> Task:
        if task.issue:
            return task
        return replace(task, change=self.change, green=self.green)


def build_background(
    context: Context,
    build: Build,
    pull: RedPull | None,
    failure: CiFailure | None,
    checkout: Checkout,
) -> Background:
    change = change_of(context, pull.number, checkout) if pull else None
    if not (isinstance(build, Run) and failure):
        return Background(change=change)
    path = f"workflows/{build.workflow_id:d}/runs" if build.workflow_id else "runs"
    runs = _green_runs(context, path, pull.base if pull else build.branch)
    earlier = (green for green in runs if green.id < build.id)
    return Background(
        change=change, green=_last_green(earlier, context, checkout, failure.failed.name)
    )


def sweep_background(context: Context, checkout: Checkout) -> Background:
    runs = (
        run
        for run in _green_runs(context, "runs", context.default_branch)
        if not is_own_workflow(context, run) and is_watched_workflow(context, run)
    )
    return Background(green=_last_green(runs, context, checkout, ""))


def change_of(context: Context, number: int, checkout: Checkout) -> Change:
    """What the pull request with that number sets out to do."""
    pull = context.client.get(f"/repos/{context.repo}/pulls/{number:d}")
    remote, merge = Remote.create(context.client, context.repo, checkout.folder), checkout.merge
    return Change(
        title=pull.get("title") or "",
        description=(pull.get("body") or "")[:_MAX_DESCRIPTION],
        base=merge.base if merge else common_ancestor(remote, checkout.commit, pull["base"]["sha"]),
        is_update=is_update(pull),
    )


def _green_runs(context: Context, path: str, branch: str) -> Iterator[Run]:
    """Newest first. A fork's branch may have the same name, and says nothing of ours."""
    path = f"/repos/{context.repo}/actions/{path}"
    items = context.client.pages(path, key="workflow_runs", branch=branch, status="success")
    runs = map(Run.of, islice(items, _RUNS_SEARCHED))
    return (run for run in runs if not run.from_fork and run.event != "pull_request")


def _last_green(
    runs: Iterator[Run], context: Context, checkout: Checkout, job: str
) -> Green | None:
    # The past only helps, so a repair goes on without it.
    with suppress(GitHubError):
        for run in runs:
            deepen_to(
                Remote.create(context.client, context.repo, checkout.folder), checkout, run.commit
            )
            return Green(commit=run.commit, versions=versions_of_job(context, run, job))
    return None
