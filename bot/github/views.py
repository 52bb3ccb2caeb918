"""A run record as the body of a pull request or of a comment."""

import re
import shlex
from collections.abc import Iterator, Sequence

from selfdebug.bot.github import markdown as md
from selfdebug.bot.records.run import (
    JobResult,
    Outcome,
    Proof,
    Reason,
    Remedy,
    Review,
    Round,
    RunRecord,
)
from selfdebug.bot.records.wording import check_commands, cost, rate_rows, review_lists, suite_count
from selfdebug.bot.sanitize import counted

MAX_PATCH = 30_000
_NAMES_SHOWN = 5
_ROUNDS_SHOWN = 20
_POINTS_SHOWN = 15
_CI_NOTE = (
    "CI may not have run here: GitHub holds back or skips workflows for what `GITHUB_TOKEN` "
    "pushes. To start it, approve the waiting run, or close and reopen this pull request. "
    "With an app's token or a personal one, it starts by itself."
)
_WHY_STOPPED = {
    Reason.ROUNDS: "It used all of its attempts. A higher `rounds`, or a hint, may get further.",
    Reason.BUDGET: "It reached its cap on tokens, cost or time, which `budget` sets.",
    Reason.REPEATS: "Its attempts began to repeat themselves. A hint may get further.",
    Reason.DECLINED: "The programmer saw no honest fix, and declined.",
    Reason.TEST_OUTDATED: "It changes no test unless the config has `edit_tests: true`.",
    Reason.CANCELLED: "It was cancelled.",
}
_REMEDIES = {Remedy.FIX: "Fix", Remedy.PIN: "Pin, not a fix", Remedy.REVERT: "Revert, not a fix"}
_HEADLINES = {
    Outcome.FIXED: "selfdebug has a proven fix",
    Outcome.ALREADY_GREEN: "The tests pass, so there is nothing to fix",
    Outcome.NOT_FIXED: "selfdebug could not fix this",
    Outcome.FLAKY: "This failure is flaky, so nothing was patched",
    Outcome.NOT_REPRODUCED: "selfdebug could not reproduce this",
    Outcome.ERROR: "selfdebug could not run",
    None: "selfdebug did not finish",
}


def pull_request_body(
    record: RunRecord,
    *,
    branch: str,
    base: str = "",
    notes: Sequence[str] = (),
    closes: int = 0,
    actions_token: bool = False,
) -> str:
    """`base` is the red commit as GitHub has it, if that is not `record.commit`."""
    return md.fit(
        [
            *_fix(record),
            f"Fixes #{closes:d}" if closes else "",
            *_proof(record),
            _notes(notes),
            "Replay the proof:",
            md.block(replay_command(record, branch, base or record.commit), "sh"),
            f"> [!NOTE]\n> {_CI_NOTE}" if actions_token else "",
            _account(record, "Rounds and cost"),
        ]
    )


def report_body(record: RunRecord, *, notes: Sequence[str] = (), show_patch: bool = True) -> str:
    """For a comment: any outcome, including a fix that does not come as a pull request."""
    outdated = record.reason is Reason.TEST_OUTDATED and record.outcome is not Outcome.FIXED
    headline = "The test looks out of date" if outdated else _HEADLINES[record.outcome]
    if record.tested_patch:
        headline = _offer(record)
        body = [*_fix(record), _patch(record) if show_patch else "", *_proof(record)]
    else:
        body = [md.inline(record.message, 1000), *_findings(record)]
    summary = "Rounds and cost" if record.tested_patch else "Details and cost"
    return md.fit([f"### {headline}", *body, _notes(notes), _account(record, summary)])


def with_notes(text: str, notes: Sequence[str]) -> str:
    """A finished body, and what has come up since."""
    return f"{text}\n\n{_notes(notes)}" if notes else text


def unopened_intro(record: RunRecord, url: str, problem: str, room: int) -> str:
    """What a comment says above the description of a PR that could not be opened."""
    later = "Once it may, selfdebug opens it on the next red run, sweep or command, at no cost."
    # In a note, a URL is shown as code. This one is ours, and is there to be clicked.
    blocks = [f"### {_offer(record)}", f"[Open the pull request]({url})"]
    return md.fit([*blocks, _notes([problem, later]), _patch(record)], room)


def replay_command(record: RunRecord, branch: str, base: str) -> str:
    verify = ["selfdebug", "verify", "FETCH_HEAD", "--base", base]
    if setting := record.setting:
        flags = {
            "--directory": setting.directory,
            "--job": setting.job,
            "--test": setting.command_for(record.proof),
        }
        verify += [word for flag, value in flags.items() if value for word in (flag, value)]
    if record.proof and record.proof.rates:
        verify += [word for test in record.proof.tests for word in ("--flaky", test)]
    return f"{shlex.join(['git', 'fetch', 'origin', branch])} && {shlex.join(verify)}"


def _offer(record: RunRecord) -> str:
    if record.needs_review:
        return "selfdebug has a patch that needs review"
    return f"selfdebug has a proven {record.remedy}"


def _warning(lead: str, points: Sequence[str]) -> str:
    listed = "".join(f"\n> - {md.inline(point)}" for point in points[:10])
    return listed and f"> [!WARNING]\n> {lead}{listed}"


def _fix(record: RunRecord) -> list[str]:
    files = _names(record.proof.files) if record.proof else ""
    fix = md.inline(record.title.rstrip("."), 200)
    return [
        _warning("**Needs review.** This patch is not proven:", record.doubts),
        _labelled("Cause", record.explanation),
        *_when(record),
        f"**{_REMEDIES[record.remedy]}:** "
        + (f"{fix} ({files})" if fix and files else fix or files),
        _warning("This needs a closer look than its proof suggests:", record.caveats),
    ]


def _when(record: RunRecord) -> list[str]:
    return [f"**Observed:** {md.inline(found.summary, 600)}" for found in record.findings]


def _labelled(label: str, text: str) -> str:
    if not text.strip():
        return ""
    rendered = md.prose(text)
    # A list or a fence is one only at the start of a line.
    return f"**{label}:**" + (" " if re.match(r"[^\W\d]|`(?!``)", rendered) else "\n\n") + rendered


def _proof(record: RunRecord) -> list[str]:
    proof = record.proof
    if proof is None:
        return []
    tests = _names(proof.tests, in_table=True)
    red, green = proof.red_runs, proof.green_runs
    runs = [
        ("✅ It was red", f"{tests} failed in {red} of {red} runs before the patch"),
        ("✅ It is green", f"passed in {green} of {green} runs, in a fresh sandbox"),
    ]
    if proof.rates:
        (was, before), (now, after) = rate_rows(proof.rates)
        before = md.inline(before, 600).replace("|", "&#124;")
        runs = [(f"✅ {was}", f"{tests} {before}"), (f"✅ {now}", after)]
    claims = md.table(
        ("Proof", "Observed"),
        *runs,
        _suite_claim(proof),
        _tests_claim(proof),
        _size_claim(proof),
    )
    asides = [
        ("Already failing, and not fixed here", proof.already_failing),
        ("Flaky with or without the patch", proof.flaky),
        ("Cannot run in the sandbox, and left to CI", proof.left_to_ci),
    ]
    return [
        claims,
        _jobs(proof),
        _amendment(record),
        "No rule found a secret, or code that games the test runner.",
        "\n".join(f"- {label}: {_names(names)}" for label, names in asides if names),
        *(_review(record.review) if record.review else ()),
    ]


def _review(review: Review) -> Iterator[str]:
    for heading, points in review_lists(review):
        lines = [f"- {md.inline(point, 800)}" for point in points[:_POINTS_SHOWN]]
        if more := points[_POINTS_SHOWN:]:
            lines.append(f"- and {len(more):,} more, in the run record")
        yield f"**{heading}:**\n\n" + "\n".join(lines)
    scripts = [
        f"{md.code(case.name)}\n\n{md.block(case.command, 'sh', 1500)}"
        + (f"\n\n{md.block(case.output, limit=600)}" if case.output else "")
        for case in review.cases
        if not case.result.passes
    ]
    if scripts:
        yield md.details("The cases that fail; read one before you run it", *scripts[:_NAMES_SHOWN])


def _amendment(record: RunRecord) -> str:
    keys = record.setting.amendment if record.setting else ""
    lead = "The sandbox needed this model-written set-up. Keep it in `.github/selfdebug.yml`:"
    return keys and f"{lead}\n\n{md.block(keys, 'yaml', 1500)}"


def _jobs(proof: Proof) -> str:
    def line(job: JobResult) -> str:
        note = job.note and f" ({md.inline(job.note, 200)})"
        return f"- {md.code(job.name)}: {'passed here' if job.passed else 'left to CI'}{note}"

    return "\n".join(["CI's jobs:", "", *map(line, proof.jobs[:40])]) if proof.jobs else ""


def _suite_claim(proof: Proof) -> tuple[str, str]:
    seen = [suite_count(proof)] if proof.suite_total else []
    before = proof.passed_before
    if proof.suite_unrun:
        seen.append("none of those broke")
    elif proof.suite_total:
        when = "in CI" if proof.baseline_from_ci else "before"
        seen.append(
            f"none of the {before:,} that passed {when} broke" if before else "none passed before"
        )
    if proof.projects:
        seen.append(f"that includes the tests of {_names(proof.projects, in_table=True)}")
    if proof.checks:
        seen.append(
            f"{_names(check_commands(proof), in_table=True)} passed, judged by exit code alone"
        )
    claim = "⚠️ Nothing else that ran broke" if proof.suite_unrun else "✅ Nothing else broke"
    return claim, "; ".join(seen)


def _tests_claim(proof: Proof) -> tuple[str, str]:
    added = _names(proof.added_tests, in_table=True)
    added = added and f"; the test added in {added} is model-written"
    if regression := _names(proof.regression_tests, in_table=True):
        added += (
            f"; the regression tests in {regression} are model-written, and no claim needs them"
        )
    if proof.edited_tests:
        edited = _names(proof.edited_tests, in_table=True)
        return "⚠️ Tests were edited", f"{edited} changed, as `edit_tests` allows{added}"
    if proof.tidied_tests:
        tidied = _names(proof.tidied_tests, in_table=True)
        return "✅ The tests mean the same", f"{tidied} only tidied, as a check demands{added}"
    return "✅ The tests were not touched", f"no existing test, fixture or config changed{added}"


def _size_claim(proof: Proof) -> tuple[str, str]:
    if not proof.hunks_needed:
        return "✅ Tests cover it", f"{counted(len(proof.files), 'file')}, changed by fixers alone"
    seen = f"{counted(len(proof.files), 'file')}; {counted(proof.hunks_needed, 'hunk')} "
    seen += "that the tests fail without"
    if proof.hunks_dropped:
        seen += f"; {counted(proof.hunks_dropped, 'needless hunk')} dropped"
    if proof.hunks_unneeded:
        uncovered = _names(proof.hunks_unneeded, in_table=True)
        return "⚠️ Tests cover part of it", f"{seen}; no test covers {uncovered}"
    return "✅ Tests cover it", seen


def _patch(record: RunRecord) -> str:
    patch = record.tested_patch.removesuffix("\n")
    if md.length(patch) <= MAX_PATCH and md.is_exact(patch) and "GIT binary patch" not in patch:
        return f"Save this and give it to `git apply`:\n\n{md.exact_block(patch, 'diff')}"
    return (
        "A comment cannot hold this patch exactly, so take it from the run record. For reading:"
        f"\n\n{md.block(record.diff or patch, 'diff', 10_000)}"
    )


def _findings(record: RunRecord) -> list[str]:
    rounds = (*record.test_rounds, *record.rounds)
    explained = (attempt.explanation for attempt in reversed(rounds) if attempt.explanation)
    suspected = record.explanation or next(explained, "")
    found = [_labelled("Suspected cause", suspected), *_when(record)]
    if record.flaky:
        found.append(f"**Passed in some runs and failed in others:** {_names(record.flaky)}")
    if record.reason is Reason.TEST_OUTDATED and record.diff:
        found.append(f"**Suggested change to the test:**\n\n{md.block(record.diff, 'diff', 8000)}")
    if rounds:
        found.append(f"**What was tried:**\n\n{_attempts(rounds)}")
    elif record.outcome is Outcome.NOT_REPRODUCED and record.setting:
        found.append(f"**What was tried:** {md.code(record.setting.test_command, 500)}")
    if error := record.details or _remaining_error(record):
        label = "Details" if record.details else "The error that remains"
        found.append(f"**{label}:**\n\n{md.block(error[-3500:] if record.details else error)}")
    if record.outcome is Outcome.NOT_REPRODUCED:
        found.append(f"**What is needed:** {_needed(record)}")
    elif record.reason in _WHY_STOPPED:
        found.append(f"**Why it stopped:** {_WHY_STOPPED[record.reason]}")
    return found


def _remaining_error(record: RunRecord) -> str:
    if record.outcome is not Outcome.NOT_FIXED:
        return ""
    # No patch was kept, so what remains is the failure itself.
    failures = record.cause.failures[:3] if record.cause else ()
    shown = (f"{each.test}: {each.message}\n{each.details[-1000:]}".strip() for each in failures)
    return "\n\n".join(shown) or (record.rounds[-1].feedback if record.rounds else "")


def _needed(record: RunRecord) -> str:
    if record.task.issue:
        return "a short piece of code that shows the bug, what it gives, and what it should give."
    return (
        "whatever CI has that the sandbox lacks. Set `setup`, `test`, `env` or `python` "
        "in `.github/selfdebug.yml` to match it."
    )


def _attempts(rounds: Sequence[Round]) -> str:
    rows = [
        (str(number), md.cell(attempt.explanation, 200), _result(attempt))
        for number, attempt in enumerate(rounds, 1)
    ]
    return md.table(("Round", "Idea", "Result"), *rows[-_ROUNDS_SHOWN:])


def _result(attempt: Round) -> str:
    verdict = attempt.verdict.replace("_", " ")
    if attempt.summary in ("", verdict):
        return verdict
    return f"{verdict}: {md.cell(attempt.summary, 200)}"


def _account(record: RunRecord, summary: str) -> str:
    usage = record.usage
    spent = "no model calls"
    if usage.calls or usage.tokens:
        spent = f"{cost(usage)} in {counted(usage.calls, 'call')}"
    facts = [f"Cost: {spent}; {record.seconds:.0f} s"]
    if author := record.model or record.programmer:
        facts.append(f"Programmer: {md.code(author)}")
    if setting := record.setting:
        python = f"Python {setting.python}, " if setting.python else ""
        where = f"{python}{setting.toolchain} toolchain, {setting.isolation}"
        facts.append(f"Sandbox: {md.inline(where)}")
    facts.append(f"Run: {md.code(record.id)}")
    rounds = (*record.test_rounds, *record.rounds)
    tried = _attempts(rounds) if rounds and record.tested_patch else ""
    return md.details(summary, tried, "\n".join(f"- {fact}" for fact in facts))


def _notes(notes: Sequence[str]) -> str:
    return "\n\n".join(f"**Note:** {md.inline(note, 1000)}" for note in notes[:10])


def _names(names: Sequence[str], *, in_table: bool = False) -> str:
    shown = ", ".join(md.code(name, in_table=in_table) for name in names[:_NAMES_SHOWN])
    more = len(names) - _NAMES_SHOWN
    return f"{shown} and {more:,} more" if more > 0 else shown
