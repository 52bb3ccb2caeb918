"""What every view of a record says in the same words."""

from collections.abc import Sequence
from math import ceil

from selfdebug.bot.records.run import CaseResult, JobResult, Proof, Rates, Review, Usage
from selfdebug.bot.sanitize import counted, single_line

CI_JOBS = "CI's jobs"


def _is_of_checks(proof: Proof) -> bool:
    return set(proof.tests) <= set(proof.checks)


def check_commands(proof: Proof) -> list[str]:
    return [check.removeprefix("check: ") for check in proof.checks]


def suite_count(proof: Proof) -> str:
    skipped = proof.suite_total - proof.suite_ran
    count = f"{proof.suite_ran:,} of {counted(proof.suite_total + proof.suite_unrun, 'test')} ran"
    count += f" ({skipped:,} skipped)" if skipped else ""
    return count + (", affected ones first, in the time allowed" if proof.suite_unrun else "")


def proof_rows(proof: Proof) -> list[tuple[str, str]]:
    tests = counted(len(proof.tests), "check" if _is_of_checks(proof) else "test")
    suite = suite_count(proof) + _aside(len(proof.already_failing), "failed before too")
    suite += _aside(len(proof.flaky), "flaky") + _aside(len(proof.left_to_ci), "cannot run here")
    if proof.projects:
        suite += f"; with those of {', '.join(proof.projects)}"
    if proof.checks:
        suite += f"; by exit code, {', '.join(check_commands(proof))} passed"
    touched = "no test or test config changed"
    if proof.tidied_tests:
        touched = f"but for tidying that keeps the meaning of {', '.join(proof.tidied_tests)}"
    if proof.edited_tests:
        touched = f"except, as allowed, {', '.join(proof.edited_tests)}"
    if proof.added_tests:
        touched += f"; a model-written test is added in {', '.join(proof.added_tests)}"
    if proof.regression_tests:
        touched += f"; model-written regression tests in {', '.join(proof.regression_tests)}"
    size = f"{counted(proof.hunks_needed, 'hunk')} that the tests fail without" + _aside(
        proof.hunks_dropped, "dropped"
    )
    if proof.hunks_unneeded:
        size += f"; no test covers {', '.join(proof.hunks_unneeded)}"
    if not proof.hunks_needed:
        size = "changed by fixers alone"
    runs = [
        ("It was red", f"{tests} failed {proof.red_runs} times of {proof.red_runs}"),
        ("It is green", f"passed {proof.green_runs} times of {proof.green_runs}, in a new sandbox"),
    ]
    return [
        *(rate_rows(proof.rates) if proof.rates else runs),
        ("Nothing that ran broke" if proof.suite_unrun else "Nothing else broke", suite),
        *([(CI_JOBS, jobs_in_brief(proof.jobs))] if proof.jobs else []),
        ("Tests untouched", touched),
        ("Tests cover part of it" if proof.hunks_unneeded else "Tests cover it", size),
        ("No rule refused it", "none found a secret, or code that games the test runner"),
    ]


def rate_rows(rates: Rates) -> list[tuple[str, str]]:
    before = f"failed in {rates.failures_before} of {rates.runs_before} runs {rates.how}"
    most = 1 - 0.05 ** (1 / rates.runs_after)
    after = (
        f"failed in 0 of {rates.runs_after} such runs (Fisher's exact test, one-sided: "
        f"p = {rates.p_value:.1g}); with 95% confidence, at most {ceil(100 * most)}% of them fail"
    )
    return [("It was flaky", before), ("It is steady", after)]


def review_lists(review: Review) -> list[tuple[str, list[str]]]:
    """Headings, each with its points. The points are untrusted text."""
    holding = len(review.named(CaseResult.HOLDS))
    checked = [f"Now passes: {name}" for name in review.named(CaseResult.FIXED)]
    if holding:
        checked.append(f"Passing with and without the patch: {counted(holding, 'case')}")
    lists = [
        ("Not fixed by this patch (model-written cases)", review.named(CaseResult.NOT_FIXED)),
        ("What changed in behaviour", list(review.differences)),
        ("Also checked on both trees (model-written cases)", checked),
        ("Doubts that the reviewer, a model, cleared", list(review.cleared)),
        ("Review", [review.note] if review.note else []),
    ]
    return [(heading, points) for heading, points in lists if points]


def jobs_in_brief(jobs: Sequence[JobResult]) -> str:
    """Names are cut short before any reason is."""
    by_reason: dict[str, list[str]] = {}
    for job in jobs:
        if not job.passed:
            by_reason.setdefault(job.note, []).append(job.name)
    passed = _some([job.name for job in jobs if job.passed], 8)
    left = _some([f"{_some(names, 3)} ({why})" for why, names in by_reason.items()], 20)
    parts = (passed and f"passed here: {passed}", left and f"left to CI: {left}")
    return single_line("; ".join(filter(None, parts)), 4000)


def _some(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def _aside(number: int, what: str) -> str:
    return f"; {number:,} {what}" if number else ""


def cost(usage: Usage) -> str:
    tokens = f"{'about ' if usage.estimated else ''}{counted(usage.tokens, 'token')}"
    tokens += f" and {usage.cached_tokens:,} cached" if usage.cached_tokens else ""
    return tokens if usage.dollars is None else f"{tokens}, ${usage.dollars:.4f}"
