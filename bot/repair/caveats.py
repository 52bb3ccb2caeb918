"""What a proof that holds still leaves open. Any caveat makes the pull request a draft."""

from collections.abc import Iterator

from selfdebug.bot.inert import counted
from selfdebug.bot.records.run import Proof
from selfdebug.bot.repair.survey import Group
from selfdebug.sandbox.results import Status, SuiteRun
from selfdebug.sandbox.suite import tests_in


def caveats_of(proof: Proof, fixed: Group, suite: SuiteRun, unbuilt: list[str]) -> Iterator[str]:
    if proof.edited_tests:
        yield f"It changes {counted(len(proof.edited_tests), 'test file')}, judged outdated."
    if unbuilt:
        yield f"It changes {', '.join(unbuilt)}, and the environment was not rebuilt from that."
    uncovered = (test for red in fixed if red.collection for test in tests_in(suite, red))
    if skipped := {test.id for test in uncovered if test.status is Status.SKIPPED}:
        yield f"Of the tests that could not be imported before, {len(skipped):,} are now skipped."
    if not suite.complete:
        yield f"Some tests may not have run, with the patch or without. {suite.problem}"
    elif suite.exit_code and not suite.failed:
        yield f"No test fails, but the test command still exits {suite.exit_code}."
